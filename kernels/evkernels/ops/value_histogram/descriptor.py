"""Mirrors firmware/ops/value_histogram/descriptor.h."""

from ctypes import c_uint32
from enum import IntEnum

from evkernels.chunks import Columns
from evkernels.descriptor import Header, Span, Struct

MAX_BINS = 2**30 - 1
MAX_LITERAL_EDGES = 257
MAX_LOCAL_BINS = 65536


class BoundsSource(IntEnum):
    AUTO_DOMAIN = 0
    LITERAL_DOMAIN = 1
    LITERAL_EDGES = 2
    PORT_DOMAIN = 3
    PORT_EDGES = 4


class ValueHistogramDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("bounds", Span),
        ("counts", Span),
        ("workspace", Span),
        ("source", c_uint32),
        ("bins", c_uint32),
        ("literals", c_uint32 * MAX_LITERAL_EDGES),
        ("zero", c_uint32),
        ("columns", Columns),
    )
