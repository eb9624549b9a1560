"""Mirrors firmware/ops/features/descriptor.h."""

from ctypes import c_uint32

from evkernels.descriptor import Header, Span, Struct

FAST_BORDER, FAST_MAX_SIDE = 3, 4096
BRIEF_BORDER, BRIEF_MAX_SIDE = 15, 2048
MAX_CAPACITY = 65536
MAX_GRID_SIDE = 4096


class FeaturesDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("image", Span),
        ("points", Span),
        ("scores", Span),
        ("count", Span),
        ("features", Span),
        ("descriptors", Span),
        ("workspace", Span),
        ("images", c_uint32),
        ("width", c_uint32),
        ("height", c_uint32),
        ("capacity", c_uint32),
        ("threshold", c_uint32),
        ("encoding", c_uint32),
        ("grid_columns", c_uint32),
        ("grid_rows", c_uint32),
        ("minimum_distance", c_uint32),
        ("zero", c_uint32),
    )
