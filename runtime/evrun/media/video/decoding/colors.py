"""Reads a frame's colour tags."""

from typing import NamedTuple

from av import VideoFrame

from evrun.ops import ColorMatrix

# The matrix coefficients of ITU-T H.273, and FFmpeg's ranges.
_FAMILIES = {1: "bt709", 5: "bt601", 6: "bt601"}
_UNTAGGED = (0, 2, 3)  # 0 is RGB, which some encoders leave on YUV
_LIMITED, _FULL = 1, 2


class Colors(NamedTuple):
    matrix: ColorMatrix | None  # None for one that Preproc lacks, such as BT.2020
    is_full_range: bool
    assumption: str | None = None
    is_limited_gray: bool = False


def colors_of(frame: VideoFrame, override: ColorMatrix | str | None) -> Colors:
    pixels = frame.format
    if pixels.is_rgb or pixels.has_palette:
        return Colors(ColorMatrix.BT601_FULL, True)
    if pixels.name.startswith(("gray", "ya", "mono")):
        is_limited = override.endswith("limited") if override else frame.color_range == _LIMITED
        return Colors(ColorMatrix.BT601_FULL, True, is_limited_gray=is_limited)
    if override:
        return Colors(ColorMatrix(override), override.endswith("full"))
    is_full = frame.color_range == _FULL or pixels.name.startswith("yuvj")
    is_untagged = frame.colorspace in _UNTAGGED
    if not (family := "bt601" if is_untagged else _FAMILIES.get(frame.colorspace)):
        return Colors(None, is_full)
    matrix = ColorMatrix(f"{family}_{'full' if is_full else 'limited'}")
    if not is_untagged:  # the standards make video limited unless it says otherwise
        return Colors(matrix, is_full)
    return Colors(
        matrix, is_full, f"names no colour matrix, so {matrix} is assumed; a source's can be set"
    )
