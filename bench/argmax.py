"""Argmax against NumPy and ONNX Runtime."""

import functools
from collections.abc import Callable

import numpy as np

from bench.comparison import Comparison, KernelJob
from evkernels.layouts import Layout
from evrun import Contiguous, MlaCBlocked, TensorSpec, ops
from reference.argmax import argmax
from tests.support.onnx_runtime import onnx_operator
from tests.support.tensors import stored

_HWC, _CHW = (160, 160, 144), (144, 160, 160)


def _argmax(dtype: str, shape: tuple[int, ...], axis: int, layout: Layout) -> Comparison:
    """The peers get contiguous values, whatever our layout is."""
    logits = np.random.default_rng(0).normal(0, 30, shape).clip(-128, 127).astype(dtype)
    expected = argmax(logits, axis)
    numpy_output, onnx_output = np.empty((2, *expected.shape), np.int64)
    output = TensorSpec(expected.shape, "int32")
    return Comparison(
        ours=KernelJob(ops.Argmax(axis=axis), [stored(logits, layout)], output, expected.tobytes()),
        peers={
            "numpy.argmax": lambda: logits.argmax(axis, out=numpy_output),
            "ONNX Runtime": onnx_operator("ArgMax", logits, onnx_output, axis=axis, keepdims=0),
        },
        required=2,
        goal=4,
    )


_ROWS: list[tuple[str, str, tuple[int, ...], int, Layout]] = [
    ("int8", "160x160x144, last axis", _HWC, -1, Contiguous()),
    ("float32", "160x160x144, last axis", _HWC, -1, Contiguous()),
    ("int8", "144x160x160, first axis", _CHW, 0, Contiguous()),
    ("float32", "144x160x160, first axis", _CHW, 0, Contiguous()),
    ("int8", "160x160x144 MlaCBlocked, channels", _HWC, -1, MlaCBlocked(_HWC)),
]
CASES: dict[str, Callable[[], Comparison]] = {
    f"Argmax, {dtype} {name}": functools.partial(_argmax, dtype, shape, axis, layout)
    for dtype, name, shape, axis, layout in _ROWS
}
