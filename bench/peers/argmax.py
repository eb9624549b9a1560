"""Argmax against NumPy and ONNX Runtime."""

import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from bench.peers.onnx_runtime import onnx_operator
from evkernels.catalogue import Case


def comparisons(case: Case) -> list[Comparison]:
    return [Comparison(_libraries, required=2, goal=4)]


def _libraries(job: HostJob) -> Recipes:
    (logits,), axis = job.arrays, job.op.axis
    numpy_output, onnx_output = np.empty((2, *job.outputs[0].shape), np.int64)
    return {
        "numpy.argmax": lambda: logits.argmax(axis, out=numpy_output),
        "ONNX Runtime": onnx_operator("ArgMax", logits, onnx_output, axis=axis, keepdims=0),
    }
