"""Mirrors firmware/ops/superpoint/descriptor.h."""

from ctypes import c_float, c_uint32

from evkernels.descriptor import Header, Span, Struct
from evkernels.operands.heads import HeadTensor

CELL, LOGITS = 8, 65
MAX_CELLS, MAX_DEPTH, MAX_CAPACITY = 512, 4096, 65536
MAX_NMS_RADIUS, MAX_BORDER = 32, 2048
CELL_BYTES, SLOT_BYTES = 280, 4


class SuperPointDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("logits", HeadTensor),
        ("coarse", HeadTensor),
        ("points", Span),
        ("scores", Span),
        ("descriptors", Span),
        ("count", Span),
        ("workspace", Span),
        ("profile", c_uint32),
        ("descriptor_type", c_uint32),
        ("capacity", c_uint32),
        ("nms_radius", c_uint32),
        ("border", c_uint32),
        ("threshold", c_float),
    )
