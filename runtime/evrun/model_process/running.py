"""Runs a model with ONNX Runtime, on a job's buffers in place."""

import ctypes
from functools import partial

from evkernels.descriptor import Span
from evkernels.ops.infer.descriptor import infer_desc
from evkernels.ops.infer.parameters import has_batch
from evrun.daemon.devices.models.protocol import reply_for
from evrun.errors import DeviceFault, ResourceExhausted
from evrun.model_process.jobs import Action
from evrun.model_process.loading import Model
from evrun.model_process.sessions import cause_of, is_out_of_memory


def actions_for(model: Model, descriptor: bytearray) -> list[Action]:
    """The model runs once, or for each entry of the batch if the file fixes that at 1."""
    signature = model.signature
    ports = (*signature.inputs, *signature.outputs)
    tensors = infer_desc(len(ports)).from_buffer(descriptor).ports
    runs = tensors[0].shape[0] if has_batch(signature) and ports[0].shape[0] == 1 else 1
    bindings = [model.session.io_binding() for _ in range(runs)]
    actions: list[Action] = [partial(model.session.run_with_iobinding, b) for b in bindings]
    spans: dict[str, Span] = {}
    for index, (port, tensor) in enumerate(zip(ports, tensors, strict=True)):
        span = tensor.span
        # ONNX Runtime never writes an output that is an input.
        if source := spans.get(port.name):
            size = min(span.size, source.size)
            actions.append(partial(ctypes.memmove, span.address, source.address, size))
        spans[port.name] = span
        shape = tensor.shape[: len(port.shape)]
        if runs > 1:
            shape[0] = 1
        for run, binding in enumerate(bindings):
            bind = binding.bind_input if index < len(signature.inputs) else binding.bind_output
            address = span.address + run * span.size // runs
            bind(port.name, "cpu", 0, port.dtype.numpy.type, shape, address)
    return actions


def failure_of(model: Model, error: Exception) -> bytes:
    name = model.signature.name
    if is_out_of_memory(error):
        text = f"model_memory_bytes: {name!r} needs more for this job; use a smaller batch"
        return reply_for(ResourceExhausted(text))
    cause = cause_of(error, model.file)
    return reply_for(DeviceFault(f"the model {name!r} failed on these inputs: {cause}"))
