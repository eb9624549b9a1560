"""The nine transforms against memcpy, and the linear ones against other libraries."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import ncnn
import numpy as np
from onnx import TensorProto

from bench.jobs import HostJob
from bench.peers import Comparison, Recipe, Recipes
from bench.peers.ncnn_casts import ncnn_cast, ncnn_option
from bench.peers.onnx_runtime import onnx_operator
from evkernels.catalogue import Case
from evrun import ops
from reference import Array


def comparisons(case: Case) -> list[Comparison]:
    op = case.contract.parameters
    least = 0.6 if op in (ops.Tess, ops.Detess) and "80x80x144" in case.title else 0.5
    rows = [Comparison(_memcpy, least, goal=0.9, tolerance=None, suffix=", against memcpy")]
    if case.title.endswith("640x640x3"):
        peers = _casts if op is ops.Cast else _quantizations
        goal = 1.5 if case.title.startswith(("Cast to FP32", "Quant")) else 2
        # ncnn may round ties another way.
        tolerances = {"ncnn": 1e-4}
        rows.append(Comparison(peers, 1, goal, suffix=", against libraries", tolerances=tolerances))
    return rows


def _memcpy(job: HostJob) -> Recipes:
    """Of the larger side."""
    nbytes, threads = max(job.inputs[0].spec.nbytes, job.outputs[0].nbytes), cv2.getNumThreads()
    source, destination = np.ones(nbytes, np.uint8), np.ones(nbytes, np.uint8)
    if threads == 1:
        return {"memcpy": lambda: np.copyto(destination, source)}
    pool, parts = ThreadPoolExecutor(threads), [np.split(a, threads) for a in (destination, source)]
    return {"memcpy": lambda: list(pool.map(np.copyto, *parts))}


def _casts(job: HostJob) -> Recipes:
    (values,), output = job.arrays, np.empty_like(job.expected_arrays[0])

    def cast() -> Array:
        np.copyto(output, values, casting="unsafe")
        return output

    def shift() -> Array:
        np.left_shift(values.view(np.uint16), 16, out=output.view(np.uint32), dtype=np.uint32)
        return output

    widens = output.dtype == np.float32
    to = TensorProto.FLOAT if widens else TensorProto.BFLOAT16
    onnx = onnx_operator("Cast", values, output, threads=cv2.getNumThreads(), to=to)
    with_ncnn, flat = ncnn_cast(output.dtype), _ncnn_mat(values)
    recipes = {"ml_dtypes": cast, "ONNX Runtime": onnx, "ncnn": lambda: with_ncnn(flat)}
    return recipes | ({"NumPy": shift} if widens else {})


def _ncnn_mat(values: Array) -> ncnn.Mat:
    """It gives each channel to a thread, and knows an element only by its size."""
    channels = values.reshape(cv2.getNumThreads(), 1, -1)
    return ncnn.Mat(channels.view(f"i{values.itemsize}")).clone()


def _quantizations(job: HostJob) -> Recipes:
    (values,), output = job.arrays, np.empty_like(job.expected_arrays[0])
    quantizes = output.dtype == np.int8
    scale = np.float32(1 / job.op.multiplier if quantizes else job.op.scale)
    zero_point = np.int8(job.op.zero_point)
    floats = np.empty(values.shape, np.float32)

    def quantize() -> Array:
        np.rint(np.multiply(values, 1 / scale, out=floats), out=floats)
        np.clip(np.add(floats, zero_point, out=floats), -128, 127, out=floats)
        np.copyto(output, floats, casting="unsafe")
        return output

    def dequantize() -> Array:
        np.subtract(values, np.float32(zero_point), out=output, dtype=np.float32)
        np.multiply(output, scale, out=output)
        return output

    name = "QuantizeLinear" if quantizes else "DequantizeLinear"
    onnx = onnx_operator(name, values, output, (scale, zero_point), cv2.getNumThreads())
    recipes: dict[str, Recipe] = {"NumPy": quantize if quantizes else dequantize}
    with_ncnn = _ncnn_quantize if quantizes else _ncnn_dequantize
    return recipes | {"ONNX Runtime": onnx, "ncnn": with_ncnn(values, job.op)}


def _ncnn_quantize(values: Array, op: ops.Quant) -> Recipe:
    """It has no zero point, so it is handed values that hold it already."""
    shifted = _ncnn_mat(values + np.float32(op.zero_point / op.multiplier))
    quantize = ncnn_cast(np.dtype(np.int8), op.multiplier)
    return lambda: quantize(shifted)


def _ncnn_dequantize(values: Array, op: ops.Dequant) -> Recipe:
    codes, floats, option = _ncnn_mat(values), ncnn.Mat(), ncnn_option()

    def dequantize() -> Array:
        ncnn.cast_int8_to_float32(codes, floats, option)
        floats.substract_mean_normalize([op.zero_point] * codes.c, [op.scale] * codes.c)
        return np.asarray(floats)

    return dequantize
