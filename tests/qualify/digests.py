"""Works out what `evrun qualify` must expect. `python -m tests.qualify.digests` writes it down."""

import dataclasses
import hashlib
import json
from pathlib import Path

import ml_dtypes

from evrun import MlaTiled, Planar, ops
from evrun.qualify.cases import CASES
from reference.argmax import argmax
from reference.box_decode import box_decode
from reference.columns import reduce, scan
from reference.preproc import preproc
from reference.simor_depth import simor_depth
from reference.storage import stored_values
from reference.tracker import tracker_bytes
from reference.transforms import CARRIERS
from reference.value_histogram import value_histogram
from tests.support.features import modelled_features
from tests.support.images import counts_of
from tests.support.superpoint import modelled_points
from tests.support.transforms import DTYPE_PAIRS, Transform

DIGESTS_FILE = Path(__file__).parents[2] / "runtime/evrun/qualify/digests.json"


def _histogram(op, inputs, outputs):
    return [counts_of(*inputs).astype("<i4").tobytes()]


def _preproc(op, inputs, outputs):
    (output,) = outputs
    names = [field.name for field in dataclasses.fields(op)]
    parameters = dict(zip(names, dataclasses.astuple(op), strict=True))
    if isinstance(output.layout, MlaTiled):
        layout = output.layout.tile, output.layout.channels
    else:
        layout = "planar" if isinstance(output.layout, Planar) else "contiguous"
    return [preproc(inputs, output.shape, output.dtype, layout, **parameters)]


def _transform(op, inputs, outputs):
    (values,), (output,) = inputs, outputs
    parameters = {k: v for k, v in dataclasses.asdict(op).items() if v is not None}
    dtype, name = str(output.dtype), type(op).__name__
    return [
        Transform(name, values, dtype, output_layout=output.layout, params=parameters).expected()
    ]


def _argmax(op, inputs, outputs):
    return [argmax(*inputs, op.axis).tobytes()]


def _value_histogram(op, inputs, outputs):
    (bins,) = outputs[0].shape
    return [value_histogram(*inputs, bins, domain=op.domain, edges=op.edges).tobytes()]


def _features(op, inputs, outputs):
    return [output.tobytes() for output in modelled_features(op, *inputs)]


def _superpoint(op, inputs, outputs):
    results = modelled_points(op, inputs, outputs[0].shape[0], outputs[2].dtype)
    return [result.tobytes() for result in results]


def _box_decode(op, inputs, outputs):
    heads = [head.view(ml_dtypes.bfloat16) if head.itemsize == 2 else head for head in inputs]
    return [output.tobytes() for output in box_decode(op, heads)]


# Each takes the inputs' values and the outputs' specs, and gives the outputs' stored bytes.
MODELS = {ops.Histogram: _histogram, ops.Preproc: _preproc, ops.Argmax: _argmax}
MODELS |= {ops.ValueHistogram: _value_histogram}
MODELS |= {ops.Fast: _features, ops.FastBrief: _features}
MODELS[ops.SuperPoint] = _superpoint
MODELS[ops.Scan] = lambda op, inputs, _: [scan(*inputs, op.inclusive).tobytes()]
MODELS[ops.Reduce] = lambda op, inputs, _: [reduce(op.kind, *inputs).tobytes()]
MODELS[ops.Tracker] = lambda op, inputs, _: tracker_bytes(op, inputs)
MODELS[ops.SimorDepth] = lambda op, inputs, _: [one.tobytes() for one in simor_depth(*inputs)]
MODELS[ops.BoxDecode] = _box_decode
MODELS |= {getattr(ops, name): _transform for name in DTYPE_PAIRS}


def _values(spec, data):
    carrier = CARRIERS.get(spec.dtype) or spec.dtype.numpy
    return stored_values(data, spec.shape, carrier, spec.layout)


def _digests(step):
    inputs = list(map(_values, step.inputs, step.input_bytes()))
    results = MODELS[type(step.op)](step.op, inputs, step.outputs)
    assert [len(result) for result in results] == [spec.nbytes for spec in step.outputs]
    return [hashlib.sha256(result).hexdigest() for result in results]


def modelled_digests():
    return {case.name: [_digests(step) for step in case.steps] for case in CASES}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(row)}" for name, row in modelled_digests().items()]
    DIGESTS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
