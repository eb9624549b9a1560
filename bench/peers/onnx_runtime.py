"""One ONNX operator in ONNX Runtime, as a peer for the benchmarks and the tests."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from reference import Array


def onnx_operator(
    name: str,
    values: Array,
    output: Array,
    constants: Sequence[Any] = (),
    threads: int = 1,
    **attributes: Any,
) -> Callable[[], Array]:
    """A function that runs the operator on `values` into `output`, with nothing left to bind."""

    def port(label: str, array: Array) -> Any:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(label, element, array.shape)

    def ort_value(array: Array) -> Any:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        bits = array.view(f"u{array.itemsize}")  # it takes bfloat16 only in this way
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element)

    fixed = [numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    node = helper.make_node(name, ["x", *(c.name for c in fixed)], ["y"], **attributes)
    graph = helper.make_graph([node], name, [port("x", values)], [port("y", output)], fixed)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, ports = session.io_binding(), (ort_value(values), ort_value(output))
    binding.bind_ortvalue_input("x", ports[0])
    binding.bind_ortvalue_output("y", ports[1])

    def run(_keep_alive: object = ports) -> Array:
        session.run_with_iobinding(binding)
        return output

    return run
