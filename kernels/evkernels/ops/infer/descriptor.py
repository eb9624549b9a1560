"""Infer's descriptor. No firmware reads it, so it mirrors no C structure."""

import ctypes
import functools
from ctypes import c_uint32

from evkernels.descriptor import Header, Span
from evkernels.spec import MAX_RANK


class PortDesc(ctypes.LittleEndianStructure):
    """A tensor as the model sees it: in its stored order, and with its batch."""

    _fields_ = (("span", Span), ("shape", c_uint32 * MAX_RANK))


@functools.cache
def infer_desc(ports: int) -> type[ctypes.LittleEndianStructure]:
    """Its `ports` are the inputs, and then the outputs."""

    class InferDesc(ctypes.LittleEndianStructure):
        _fields_ = (("header", Header), ("ports", PortDesc * ports))

    return InferDesc
