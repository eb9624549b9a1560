"""Builds tiny ONNX files that really run. A port is a name, a dtype, and a shape.

In a shape, a string is a free axis.
"""

import importlib.util

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

needs_onnx_runtime = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime"), reason="needs the models extra"
)

node = helper.make_node


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def graph_of(nodes, inputs, outputs, constants=None):
    def described(ports):
        return [helper.make_tensor_value_info(n, element_type(t), shape) for n, t, shape in ports]

    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", described(inputs), described(outputs), weights)


def save_model(file, nodes, inputs, outputs, constants=None, metadata=None, data_file=None):
    """With `data_file`, the larger constants go into a file of that name beside it."""
    graph = graph_of(nodes, inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, metadata or {})
    file.parent.mkdir(parents=True, exist_ok=True)
    if data_file:
        (file.parent / data_file).unlink(missing_ok=True)  # or onnx would append to it
    onnx.save(model, file, save_as_external_data=bool(data_file), location=data_file)
    return file


def save_scaler(file, factor=2, shape=("batch", 4), **options):
    """y = x * factor, in float32."""
    weights = np.full([n for n in shape if isinstance(n, int)][-1:], factor, np.float32)
    ports = [("x", "float32", shape)], [("y", "float32", shape)]
    return save_model(file, [node("Mul", ["x", "w"], ["y"])], *ports, {"w": weights}, **options)


def save_histogram(file):
    """It does what ops.Histogram does for one 32 x 32 image."""
    nodes = [
        node("Cast", ["image"], ["wide"], to=element_type("int32")),
        node("Equal", ["wide", "levels"], ["hits"]),
        node("Cast", ["hits"], ["ones"], to=element_type("int32")),
        node("ReduceSum", ["ones", "axes"], ["counts"], keepdims=0),
    ]
    constants = {"levels": np.arange(256, dtype=np.int32), "axes": np.array([0, 1])}
    ports = [("image", "uint8", (32, 32, 1))], [("counts", "int32", (256,))]
    return save_model(file, nodes, *ports, constants)


def save_counter(file, turns_for_one=1):
    """It loops `turns` * `turns_for_one` times, and gives that number. A trial run's is one."""
    body = graph_of(
        [node("Identity", ["go"], ["go_on"]), node("Add", ["so_far", "one"], ["more"])],
        [("turn", "int64", ()), ("go", "bool", ()), ("so_far", "int64", (1,))],
        [("go_on", "bool", ()), ("more", "int64", (1,))],
    )
    nodes = [
        node("Mul", ["turns", "factor"], ["all"]),
        node("Loop", ["all", "yes", "zero"], ["count"], body=body),
    ]
    constants = {"factor": [turns_for_one], "yes": True, "zero": [0], "one": [1]}
    ports = [("turns", "int64", (1,))], [("count", "int64", (1,))]
    return save_model(file, nodes, *ports, constants)
