"""Turns decoded frames into planes that Preproc takes."""

from fractions import Fraction
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from evkernels.ops.preproc.planes import PLANES
from evrun.media.video.decoding.colors import Colors, colors_of
from evrun.media.video.decoding.reader import Picture
from evrun.media.video.decoding.tones import is_high_range, to_ordinary
from evrun.media.video.decoding.turns import Turn, turn_of
from evrun.media.video.source import Source
from evrun.ops import ColorMatrix, InputFormat

_AS_THEY_ARE = {
    "yuv420p": InputFormat.I420,
    "yuvj420p": InputFormat.I420,
    "nv12": InputFormat.NV12,
    "nv16": InputFormat.NV16,
    "rgb24": InputFormat.RGB,
    "bgr24": InputFormat.BGR,
    "gray": InputFormat.GRAY,
}
# Without these, swscale's fast paths are off by up to three levels, and differ between CPUs.
_EXACTLY = (
    Interpolation.BILINEAR
    | Interpolation.ACCURATE_RND
    | Interpolation.BITEXACT
    | Interpolation.FULL_CHR_H_INT
)
_FULL_RANGE = np.rint((np.arange(256) - 16) * 255 / 219).clip(0, 255).astype(np.uint8)


class Pictures:
    """For the frames of one stream."""

    def __init__(self, source: Source) -> None:
        self._override = source.color_matrix
        self._converter = VideoReformatter()
        self._turn = Turn()
        self._angle: int | None = None

    def of(self, frame: VideoFrame, aspect: Fraction, pts: float | None, arrived: float) -> Picture:
        if frame.rotation != self._angle:  # reading side data keeps a frame until the next GC
            self._angle, self._turn = frame.rotation, turn_of(frame)
        colors = colors_of(frame, self._override)
        input_format, matrix = self._format_as_it_is(frame), colors.matrix
        if not (input_format and matrix) or is_high_range(frame):
            frame, input_format, matrix = self._to_rgb(frame, colors), InputFormat.RGB, None
        planes = tuple(
            self._turn.apply(_view(frame, index, plane.channels))
            for index, plane in enumerate(PLANES[input_format])
        )
        if colors.is_limited_gray:  # neither Preproc nor swscale expands gray
            planes = (_FULL_RANGE[planes[0]],)
        for plane in planes:
            plane.flags.writeable = False  # the decoder still predicts later frames from it
        matrix = matrix or ColorMatrix.BT601_FULL
        aspect = 1 / aspect if self._turn.transposes else aspect
        return Picture(planes, input_format, matrix, aspect, colors.assumption, pts, arrived)

    def _format_as_it_is(self, frame: VideoFrame) -> InputFormat | None:
        if not (input_format := _AS_THEY_ARE.get(frame.format.name)):
            return None
        chroma = PLANES[input_format][-1]
        is_odd = frame.width % chroma.width_divisor or frame.height % chroma.height_divisor
        cannot_turn = self._turn.transposes and chroma.width_divisor != chroma.height_divisor
        return None if is_odd or cannot_turn else input_format

    def _to_rgb(self, frame: VideoFrame, colors: Colors) -> VideoFrame:
        matrix = None  # the frame's own
        if colors.matrix:
            matrix = Colorspace.ITU709 if "709" in colors.matrix else Colorspace.ITU601
        is_high = is_high_range(frame)
        rgb = self._converter.reformat(
            frame,
            format="gbrp16le" if is_high else "rgb24",  # its rgb48 has wrong rows with these flags
            src_colorspace=matrix,
            src_color_range=ColorRange.JPEG if colors.is_full_range else ColorRange.MPEG,
            dst_color_range=ColorRange.JPEG,
            interpolation=_EXACTLY,
        )
        return to_ordinary(rgb) if is_high else rgb


def _view(frame: VideoFrame, index: int, channels: int) -> NDArray[np.uint8]:
    """The decoder's own memory, with its pitch. A negative one means that it is bottom-up."""
    plane: Any = frame.planes[index]
    shape, pitch = (plane.height, plane.width, channels), plane.line_size
    rows: NDArray[np.uint8] = np.ndarray(shape, np.uint8, plane, strides=(abs(pitch), channels, 1))
    return rows if pitch > 0 else rows[::-1]
