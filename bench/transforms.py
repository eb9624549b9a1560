"""The nine transforms against memcpy, and the linear ones against other libraries."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from bench.comparison import Comparison, KernelJob, Recipe
from bench.photos import rgb_photo
from evkernels.layouts import Layout
from evrun import MlaCBlocked, MlaTiled
from reference.transforms import convert
from tests.support.onnx_runtime import onnx_operator
from tests.support.transforms import Transform

_IMAGE, _HEAD = (640, 640, 3), (80, 80, 144)
_SCALE, _ZERO_POINT = np.float32(1 / 32), np.int8(-14)  # a power of two, so that dividing agrees
_QUANT: dict[str, Any] = {"multiplier": float(1 / _SCALE), "zero_point": int(_ZERO_POINT)}
_DEQUANT = {"scale": float(_SCALE), "zero_point": int(_ZERO_POINT)}

# Each row's operation, input dtype, output dtype and parameters.
_LINEAR = {
    "Cast to BF16": ("Cast", "float32", "bfloat16", None),
    "Cast to FP32": ("Cast", "bfloat16", "float32", None),
    "Quant": ("Quant", "float32", "int8", _QUANT),
    "Dequant": ("Dequant", "int8", "float32", _DEQUANT),
}
_READERS = {
    "DetessCast": ("DetessCast", "bfloat16", "float32", None),
    "DetessDequant": ("DetessDequant", "int8", "float32", _DEQUANT),
}
_TILED = {
    "Tess INT8": ("Tess", "int8", "int8", None),
    "Tess BF16": ("Tess", "bfloat16", "bfloat16", None),
    "Detess INT8": ("Detess", "int8", "int8", None),
    "Detess BF16": ("Detess", "bfloat16", "bfloat16", None),
    "CastTess": ("CastTess", "float32", "bfloat16", None),
    "QuantTess": ("QuantTess", "float32", "int8", _QUANT),
    **_READERS,
}
_ROWS = _LINEAR | _TILED


def _values(shape: tuple[int, int, int], dtype: str) -> Any:
    photo = rgb_photo((shape[1] * shape[2] // 3, shape[0])).reshape(shape)
    return convert(((photo - 116.3) / 57.1).astype(np.float32), dtype, **_QUANT)


def _transform(row: str, shape: tuple[int, int, int], mla: Layout | None = None) -> Any:
    name, before, after, params = _ROWS[row]
    side = "input_layout" if name.startswith("Detess") else "output_layout"
    layouts = {side: mla} if mla else {}
    return Transform(name, _values(shape, before), after, params=params, **layouts)


def _job(case: Any) -> KernelJob:
    return KernelJob(case.op, [case.input], case.output, case.expected())


def _memcpy(nbytes: int) -> Recipe:
    threads = cv2.getNumThreads()
    source, destination = np.ones(nbytes, np.uint8), np.ones(nbytes, np.uint8)
    if threads == 1:
        return lambda: np.copyto(destination, source)
    pool, parts = ThreadPoolExecutor(threads), [np.split(a, threads) for a in (destination, source)]
    return lambda: list(pool.map(np.copyto, *parts))


def _against_memcpy(row: str, shape: tuple[int, int, int], mla: Layout | None) -> Comparison:
    case = _transform(row, shape, mla)
    larger = max(case.input.spec.nbytes, case.output.nbytes)
    peers = {"memcpy": _memcpy(larger)}
    return Comparison(ours=_job(case), peers=peers, tolerance=None, required=0.5, goal=0.9)


def _cast_peers(values: NDArray[Any], output: NDArray[Any]) -> dict[str, Recipe]:
    def cast() -> NDArray[Any]:
        np.copyto(output, values, casting="unsafe")
        return output

    def shift() -> NDArray[Any]:
        np.left_shift(values.view(np.uint16), 16, out=output.view(np.uint32), dtype=np.uint32)
        return output

    widens = output.dtype == np.float32
    to = TensorProto.FLOAT if widens else TensorProto.BFLOAT16
    onnx = onnx_operator("Cast", values, output, threads=cv2.getNumThreads(), to=to)
    return {"ml_dtypes": cast, "ONNX Runtime": onnx} | ({"NumPy": shift} if widens else {})


def _quantization_peers(values: NDArray[Any], output: NDArray[Any]) -> dict[str, Recipe]:
    floats = np.empty(values.shape, np.float32)

    def quantize() -> NDArray[Any]:
        np.rint(np.multiply(values, 1 / _SCALE, out=floats), out=floats)
        np.clip(np.add(floats, _ZERO_POINT, out=floats), -128, 127, out=floats)
        np.copyto(output, floats, casting="unsafe")
        return output

    def dequantize() -> NDArray[Any]:
        np.subtract(values, np.float32(_ZERO_POINT), out=output, dtype=np.float32)
        np.multiply(output, _SCALE, out=output)
        return output

    quantizes = output.dtype == np.int8
    name = "QuantizeLinear" if quantizes else "DequantizeLinear"
    onnx = onnx_operator(name, values, output, (_SCALE, _ZERO_POINT), cv2.getNumThreads())
    return {"NumPy": quantize if quantizes else dequantize, "ONNX Runtime": onnx}


def _against_libraries(row: str) -> Comparison:
    case = _transform(row, _IMAGE)
    values = case.values.view(ml_dtypes.bfloat16) if case.values.itemsize == 2 else case.values
    output = np.empty(_IMAGE, case.output.dtype.numpy)
    peers = (_cast_peers if case.name == "Cast" else _quantization_peers)(values, output)
    return Comparison(ours=_job(case), peers=peers, required=1, goal=2)


_LAYOUTS: list[tuple[str, dict[str, Any], tuple[int, int, int], Layout | None]] = [
    ("640x640x3", _LINEAR, _IMAGE, None),
    ("640x640x3, Compact", _TILED, _IMAGE, MlaTiled((32, 32, 3), "compact")),
    ("640x640x3, PadTo16", _TILED, _IMAGE, MlaTiled((32, 32, 3), "pad_to_16")),
    ("80x80x144", _LINEAR, _HEAD, None),
    ("80x80x144, MlaTiled", _TILED, _HEAD, MlaTiled((16, 16, 48), "pad_to_16")),
    ("80x80x144, MlaCBlocked", _READERS, _HEAD, MlaCBlocked(_HEAD)),
]

CASES: dict[str, Callable[[], Comparison]] = {
    **{
        f"{row}, 640x640x3, against libraries": functools.partial(_against_libraries, row)
        for row in _LINEAR
    },
    **{
        f"{row}, {title}, against memcpy": functools.partial(_against_memcpy, row, shape, mla)
        for title, rows, shape, mla in _LAYOUTS
        for row in rows
    },
}
