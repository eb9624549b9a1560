"""Mirrors of the structures in firmware/ops/preproc/descriptor.h."""

from ctypes import c_float, c_int32, c_uint8, c_uint16, c_uint32
from enum import IntEnum

from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import Unsupported

MAX_SIDE = 4096
MAX_CLIPPED = 2**21
MAX_CROPS = 50
MAX_BOX_TAPS = 8

DTYPES = (DType.UINT8, DType.INT8, DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)


class WireLayout(IntEnum):
    CONTIGUOUS = 0
    PLANAR = 1
    TILED_COMPACT = 2
    TILED_PAD_TO_16 = 3


class PreprocPlane(Struct):
    _fields_ = (("span", Span), ("row_pitch", c_uint32), ("frame_pitch", c_uint32))


class PreprocRect(Struct):
    _fields_ = (("x", c_int32), ("y", c_int32), ("width", c_int32), ("height", c_int32))


class PreprocCrop(Struct):
    _fields_ = (("frame", c_uint32), ("source", PreprocRect), ("destination", PreprocRect))


class PreprocDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("planes", PreprocPlane * 3),
        ("output", Span),
        ("input_format", c_uint32),
        ("output_format", c_uint32),
        ("interpolation", c_uint32),
        ("color_matrix", c_uint32),
        ("dtype", c_uint32),
        ("layout", c_uint32),
        ("frames", c_uint32),
        ("source_width", c_uint32),
        ("source_height", c_uint32),
        ("slots", c_uint32),
        ("canvas_width", c_uint32),
        ("canvas_height", c_uint32),
        ("tile_width", c_uint32),
        ("tile_height", c_uint32),
        ("offset", c_float * 3),
        ("multiplier", c_float * 3),
        ("quantization_multiplier", c_float),
        ("zero_point", c_int32),
        ("padding", c_uint8 * 3),
        ("is_roi_list", c_uint8),
        ("crop_count", c_uint16),
        ("clip_destination", c_uint16),
        ("crops", PreprocCrop * MAX_CROPS),
    )


def require_representable(size: tuple[int, int], field: str) -> None:
    if max(size) > MAX_SIDE:
        raise Unsupported(
            field,
            f"Preproc's images are at most {MAX_SIDE} pixels a side, got {size[0]}x{size[1]}; "
            "crop or reduce it first",
        )
