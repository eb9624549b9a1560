"""Turns pictures that have no packets to forward into messages, and back."""

from fractions import Fraction
from typing import Any, Protocol

import numpy as np

from evkernels.ops.preproc.planes import PLANES
from evrun.errors import InvalidRequest
from evrun.media.frame import Planes
from evrun.media.images.raster import Pixels
from evrun.ops import ColorMatrix, InputFormat
from evrun.v1 import stream_pb2 as pb
from evrun.wire.convert import enum_in, enum_number

_LARGEST_TERM = 2**31 - 1  # of one of FFmpeg's ratios


class HasPixels(Protocol):
    """A `Frame`, or a picture that has no id yet."""

    @property
    def planes(self) -> Planes: ...
    @property
    def format(self) -> InputFormat: ...
    @property
    def color_matrix(self) -> ColorMatrix: ...
    @property
    def pixel_aspect(self) -> Fraction: ...
    @property
    def pts(self) -> float | None: ...
    @property
    def is_damaged(self) -> bool: ...


def raw_frame_of(picture: HasPixels) -> pb.RawFrame:
    height, width, _ = picture.planes[0].shape
    message = pb.RawFrame(
        width=width,
        height=height,
        data=b"".join([np.ascontiguousarray(plane).data for plane in picture.planes]),
        pixel_aspect=ratio_of(Fraction(picture.pixel_aspect).limit_denominator()),
        pts=picture.pts,
        is_damaged=picture.is_damaged,
    )
    message.format = enum_number(message, "format", picture.format)
    message.color_matrix = enum_number(message, "color_matrix", picture.color_matrix)
    return message


def fields_in(message: pb.RawFrame, most_pixels: int) -> dict[str, Any]:
    """The fields of `HasPixels`. A client wrote the message, so it checks it."""
    kind, width, height = enum_in(InputFormat, message, "format"), message.width, message.height
    if not kind:
        raise InvalidRequest("frame.format", "is required")
    if not 0 < width * height <= most_pixels:
        rule = f"must have from 1 to picture_pixels, {most_pixels}, pixels"
        raise InvalidRequest("frame", f"{rule}; got {width}x{height}")
    specs, data = PLANES[kind], np.frombuffer(message.data, np.uint8)
    if width % specs[-1].width_divisor or height % specs[-1].height_divisor:
        raise InvalidRequest("frame", f"{kind} needs even sides, got {width}x{height}")
    shapes = [(height // p.height_divisor, width // p.width_divisor, p.channels) for p in specs]
    ends = np.cumsum(np.prod(shapes, axis=1))
    if data.size != ends[-1]:
        rule = f"must be the {ends[-1]} bytes of {width}x{height} {kind}"
        raise InvalidRequest("frame.data", f"{rule}, got {data.size}")
    planes: list[Pixels] = np.split(data, ends[:-1])
    usual = ColorMatrix.BT601_LIMITED if len(specs) > 1 else ColorMatrix.BT601_FULL
    return {
        "planes": tuple(plane.reshape(shape) for plane, shape in zip(planes, shapes, strict=True)),
        "format": kind,
        "color_matrix": enum_in(ColorMatrix, message, "color_matrix") or usual,
        "pixel_aspect": fraction_in(message.pixel_aspect) or Fraction(1),
        "pts": message.pts if message.HasField("pts") and np.isfinite(message.pts) else None,
        "is_damaged": message.is_damaged,
    }


def ratio_of(fraction: Any) -> pb.Ratio | None:
    if not (fraction and fraction > 0):
        return None
    return pb.Ratio(numerator=fraction.numerator, denominator=fraction.denominator)


def fraction_in(ratio: pb.Ratio) -> Fraction | None:
    terms = ratio.numerator, ratio.denominator
    return Fraction(*terms) if all(0 < term <= _LARGEST_TERM for term in terms) else None
