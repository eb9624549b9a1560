"""The nine transforms against memcpy, and the linear ones against other libraries."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from onnx import TensorProto

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from bench.peers.onnx_runtime import onnx_operator
from evkernels.catalogue import Case
from evrun import ops
from reference import Array


def comparisons(case: Case) -> list[Comparison]:
    rows = [Comparison(_memcpy, required=0.5, goal=0.9, tolerance=None, suffix=", against memcpy")]
    if case.title.endswith("640x640x3"):
        peers = _casts if case.contract.parameters is ops.Cast else _quantizations
        rows.append(Comparison(peers, required=1, goal=2, suffix=", against libraries"))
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
    return {"ml_dtypes": cast, "ONNX Runtime": onnx} | ({"NumPy": shift} if widens else {})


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
    return {"NumPy": quantize if quantizes else dequantize, "ONNX Runtime": onnx}
