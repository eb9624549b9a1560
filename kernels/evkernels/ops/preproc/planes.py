"""Admits Preproc's input planes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from evkernels.contract import Specs
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous, Strided
from evkernels.operands.images import require_pixels
from evkernels.ops.preproc.parameters import InputFormat
from evkernels.spec import TensorSpec, layout_name


class Plane(NamedTuple):
    port: str
    channels: int
    width_divisor: int = 1
    height_divisor: int = 1


PLANES: dict[str, tuple[Plane, ...]] = {
    InputFormat.GRAY: (Plane("image", 1),),
    InputFormat.RGB: (Plane("image", 3),),
    InputFormat.BGR: (Plane("image", 3),),
    InputFormat.NV12: (Plane("y", 1), Plane("uv", 2, 2, 2)),
    InputFormat.I420: (Plane("y", 1), Plane("u", 1, 2, 2), Plane("v", 1, 2, 2)),
    InputFormat.NV16: (Plane("y", 1), Plane("uv", 2, 2, 1)),
}


@dataclass(frozen=True, slots=True)
class SourceFrames:
    outer: tuple[int, ...]
    size: tuple[int, int]
    pitches: tuple[tuple[int, int], ...]  # each plane's row and frame pitch

    @property
    def frames(self) -> int:
        return math.prod(self.outer)


def is_yuv(input_format: str) -> bool:
    return len(PLANES[input_format]) > 1


def admit_planes(input_format: str, inputs: Specs) -> SourceFrames:
    name, planes = input_format.upper(), PLANES[input_format]
    for index, (plane, spec) in enumerate(zip(planes, inputs, strict=True)):
        require_pixels(spec, f"inputs[{index}]", f"{name}'s {plane.port}", plane.channels)
    *outer, height, width, _ = inputs[0].shape
    for index, (plane, spec) in enumerate(zip(planes, inputs, strict=True)):
        for axis, extent, divisor in (
            ("width", width, plane.width_divisor),
            ("height", height, plane.height_divisor),
        ):
            if extent % divisor:
                raise InvalidRequest(
                    "inputs[0].shape", f"{name} needs an even {axis}, got {extent}"
                )
        shape = [
            *outer,
            height // plane.height_divisor,
            width // plane.width_divisor,
            plane.channels,
        ]
        if list(spec.shape) != shape:
            raise InvalidRequest(
                f"inputs[{index}].shape",
                f"{name}'s {plane.port} must be {shape} to go with y, got {list(spec.shape)}",
            )
    pitches = tuple(_pitches(spec, f"inputs[{index}].layout") for index, spec in enumerate(inputs))
    return SourceFrames(tuple(outer), (width, height), pitches)


def _pitches(spec: TensorSpec, field: str) -> tuple[int, int]:
    *outer, height, width, channels = spec.shape
    row_bytes = width * channels
    if isinstance(spec.layout, Contiguous):
        return row_bytes, row_bytes * height
    if not isinstance(spec.layout, Strided):
        raise InvalidRequest(field, f"must be Contiguous or Strided, got {layout_name(spec)}")

    strides = spec.layout.byte_strides

    def refusal(rule: str) -> InvalidRequest:
        return InvalidRequest(f"{field}.byte_strides", f"{rule}, got {strides}")

    *outer_strides, row_pitch, pixel_stride, channel_stride = strides
    if (pixel_stride, channel_stride) != (channels, 1):
        raise refusal(f"pixels and channels must be packed, so strides end with ({channels}, 1)")
    if row_pitch < row_bytes:
        raise refusal(f"the row pitch must cover a row's {row_bytes} bytes")
    if height == 1:
        row_pitch = row_bytes  # it is never used, and might not fit in the descriptor

    frame_bytes = (height - 1) * row_pitch + row_bytes
    stepped = [axis for axis in zip(outer, outer_strides, strict=True) if axis[0] > 1]
    frame_pitch = expected = stepped[-1][1] if stepped else frame_bytes
    if frame_pitch < frame_bytes:
        raise refusal(f"frames must not overlap, so their pitch must cover {frame_bytes} bytes")
    for extent, stride in reversed(stepped):
        if stride != expected:
            raise refusal(f"frames must be evenly spaced, so {stride} should be {expected}")
        expected *= extent
    return row_pitch, frame_pitch
