"""Model. Its archive describes a network that takes and gives Float32, and is Int8 on the MLA."""

import json
import os
import tarfile

import numpy as np

from reference.layouts import mla_cblocked_bytes
from reference.transforms import convert

from ._enums import AutoFlag, InputKind, PixelFormat, TensorDType
from ._errors import ERROR_INPUT_SHAPE, ERROR_IO_PARSE, modelled, neat_error
from ._graph import DEFAULT_RUN, Run, Sample
from ._ingress import height_width_depth
from ._options import ModelOptions, ModelRouteOptions, RunOptions
from ._struct import Field, Struct, converted
from ._tensor import tensor_list, tensor_of, values_of

_DEFAULT, _DEFAULT_ROUTE = ModelOptions(), ModelRouteOptions()


class TensorConstraint(Struct):
    """A port has no name, no layout and no quantisation."""

    dtypes, shape, rank = Field([], [TensorDType]), Field([], [int]), -1
    image_format = Field(None, PixelFormat)


class ModelRunner:
    __slots__ = ("_run",)

    def __init__(self, run):
        self._run = run

    def __bool__(self):
        return bool(self._run)

    def run(self, input, timeout_ms=-1, copy=False, layout=None, image_format=None):
        return self._run.run(input, timeout_ms, copy, layout, image_format)

    def push(self, input, copy=False, layout=None, image_format=None):
        return self._run.push(input, copy, layout, image_format)

    def pull(self, timeout_ms=-1):
        return self._run.pull(timeout_ms) or Sample()

    def close(self):
        self._run.close()


class Model:
    __slots__ = ("_facts", "_network", "_runner")

    def __init__(self, model_path, options=_DEFAULT):
        path, options = os.fspath(model_path), converted(options, ModelOptions, "options")
        # Even Off keeps the stages that quantise and tile the input, and so does mla_only.
        kind, enable = options.preprocess.kind, options.preprocess.enable
        tensors = kind is InputKind.Tensor or (kind, enable) == (InputKind.Auto, AutoFlag.Auto)
        modelled(tensors, "a model that takes images")
        try:
            with tarfile.open(path, "r:gz") as archive:
                self._network = json.load(archive.extractfile("fake_mpk.json"))
        except (OSError, EOFError, KeyError, tarfile.TarError) as error:
            raise neat_error(ERROR_IO_PARSE, f"ModelPack: {error}") from None
        self._facts = {"path": path, "mla_only": options.inference_terminal.mla_only}
        self._runner = None

    def input_specs(self):
        return [_spec(shape) for shape in self._network["inputs"]]

    def output_specs(self):
        # As in the real one, these ignore mla_only, and can lack a result's batch axis.
        shapes = self._network["outputs"]
        return [
            _spec(shape[1:] if len(shape) == 4 and shape[0] == 1 else shape) for shape in shapes
        ]

    def compiled_batch_size(self):
        return self._network["batch_size"]

    def build(self, input=None, route_options=_DEFAULT_ROUTE, run_options=DEFAULT_RUN, copy=False):
        network, mla_only = self._network, self._facts["mla_only"]
        if input is not None:
            _check(network, tensor_list(input, copy))
        elif route_options is not _DEFAULT_ROUTE or run_options is not DEFAULT_RUN:
            raise TypeError("build(): incompatible function arguments: options need an input")
        converted(route_options, ModelRouteOptions, "route_options")
        options = converted(run_options, RunOptions, "run_options")
        return ModelRunner(
            Run("model", lambda tensors: _infer(network, mla_only, tensors), options, self._facts)
        )

    def run(self, input, timeout_ms=-1, copy=False):
        # Nothing closes this runner, so it holds its channel for as long as the model lives.
        self._runner = self._runner or self.build(input, copy=copy)
        return self._runner.run(input, timeout_ms, copy)


def _spec(shape):
    spec = TensorConstraint()
    spec.dtypes, spec.shape, spec.rank = [TensorDType.Float32], shape, len(shape)
    return spec


def _check(network, tensors):
    shapes = network["inputs"]
    if len(tensors) != len(shapes):
        raise neat_error(ERROR_INPUT_SHAPE, f"the model takes {len(shapes)} inputs")
    for tensor, shape in zip(tensors, shapes, strict=True):
        # The layout counts: from_numpy guesses CHW for some shapes of three axes.
        expected = height_width_depth(tensor_of(np.empty(shape, np.uint8)))
        if tensor.dtype is not TensorDType.Float32 or height_width_depth(tensor) != expected:
            raise neat_error(ERROR_INPUT_SHAPE, f"the model takes Float32 of {shape}")
        modelled(values_of(tensor).size == np.prod(shape), "a batch unlike the compiled one")


def _infer(network, mla_only, tensors):
    _check(network, tensors)
    outputs = []
    for index, shape in enumerate(network["outputs"]):
        if network["constants"]:
            values = np.array(network["constants"][index], np.float32)
        else:
            values = values_of(tensors[index % len(tensors)]) * network["gain"] + network["bias"]
        values = np.resize(values, shape)
        if mla_only:  # still quantised and tiled, by rules that no binding reveals
            values = convert(values, "int8", multiplier=16.0).reshape(1, -1, shape[-1])
            values = np.frombuffer(mla_cblocked_bytes(values, (1, 8, 16)), np.int8)
        outputs.append(tensor_of(values, name=f"output_{index}"))
    return outputs
