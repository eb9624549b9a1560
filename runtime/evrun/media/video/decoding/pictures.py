"""Turns decoded frames into planes that Preproc takes: upright, in 8 bits, with a colour matrix."""

import functools
import struct
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from evkernels.ops.preproc.planes import PLANES
from evrun.client.transfer.planes import as_constant
from evrun.media.frame import Frame, Planes
from evrun.media.images.raster import Orientation, Pixels, whole_pixels
from evrun.media.video.source import Source
from evrun.ops import ColorMatrix, InputFormat

_NATIVE_FORMATS = {
    "yuv420p": InputFormat.I420,
    "yuvj420p": InputFormat.I420,
    "nv12": InputFormat.NV12,
    "nv16": InputFormat.NV16,
    "rgb24": InputFormat.RGB,
    "bgr24": InputFormat.BGR,
    "gray": InputFormat.GRAY,
}
# Without these, swscale's fast paths are off by up to three levels, and differ between CPUs.
_ACCURATE_FLAGS = (
    Interpolation.BILINEAR
    | Interpolation.ACCURATE_RND
    | Interpolation.BITEXACT
    | Interpolation.FULL_CHR_H_INT
)
_FULL_RANGE = np.rint((np.arange(256) - 16) * 255 / 219).clip(0, 255).astype(np.uint8)

# The matrix coefficients of ITU-T H.273.
_FAMILIES = {1: "bt709", 5: "bt601", 6: "bt601"}
_UNTAGGED = (0, 2, 3)  # 0 is RGB, which some encoders leave on YUV
_PQ, _HLG, _BT2020 = 16, 18, 9  # transfer characteristics and primaries, in ITU-T H.273

# For tone mapping.
_WHITE_NITS = 203  # reference white, by ITU-R BT.2408
_KNEE = 0.5  # light below this share of that white is kept as it is
_BRIGHTEST, _STEPS = 64, 8192  # the table of levels reaches 64 times white
_BAND_ROWS = 32  # few enough to stay in the CPU's cache
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class Picture(NamedTuple):
    """A `Frame` that has no id yet."""

    planes: Planes
    format: InputFormat
    color_matrix: ColorMatrix
    pts: float | None
    arrived: float
    pixel_aspect: Fraction = Fraction(1)
    is_damaged: bool = False
    warning: str | None = None  # to be logged once for its source
    decode_seconds: float = 0

    def as_frame(self, number: int, source: str) -> Frame:
        fields = self._asdict()
        del fields["warning"], fields["decode_seconds"]
        # The decoder still predicts later frames from them, and the daemon may keep a copy.
        fields["planes"] = tuple(map(as_constant, self.planes))
        return Frame(id=number, source=source, **fields)


class _Colors(NamedTuple):
    matrix: ColorMatrix | None  # None for one that Preproc lacks, such as BT.2020
    is_full_range: bool
    warning: str | None = None
    is_limited_gray: bool = False


class PictureConverter:
    """Converts the frames of one stream. Where it can, it gives views of the decoder's memory."""

    def __init__(self, source: Source) -> None:
        self._override = source.color_matrix
        self._reformatter = VideoReformatter()
        self._orientation = Orientation()
        self._angle: int | None = None

    def convert(
        self, frame: VideoFrame, aspect: Fraction, pts: float | None, arrived: float, damaged: bool
    ) -> Picture:
        if frame.rotation != self._angle:  # reading side data pins a frame until the next GC
            self._angle, self._orientation = frame.rotation, _orientation_of(frame)
        colors = _colors_of(frame, self._override)
        kind, matrix = self._native_format(frame), colors.matrix
        if not (kind and matrix) or _is_hdr(frame):
            frame = self._to_rgb(frame, colors)
            kind, matrix = InputFormat.RGB, ColorMatrix.BT601_FULL
        planes = tuple(
            _upright(_view(frame, index, plane.channels), self._orientation)
            for index, plane in enumerate(PLANES[kind])
        )
        if colors.is_limited_gray:  # neither Preproc nor swscale expands gray
            planes = (_FULL_RANGE[planes[0]],)
        aspect = 1 / aspect if self._orientation.transposes else aspect
        return Picture(planes, kind, matrix, pts, arrived, aspect, damaged, colors.warning)

    def _native_format(self, frame: VideoFrame) -> InputFormat | None:
        if not (input_format := _NATIVE_FORMATS.get(frame.format.name)):
            return None
        chroma = PLANES[input_format][-1]
        is_odd = frame.width % chroma.width_divisor or frame.height % chroma.height_divisor
        is_uneven = chroma.width_divisor != chroma.height_divisor
        return None if is_odd or (is_uneven and self._orientation.transposes) else input_format

    def _to_rgb(self, frame: VideoFrame, colors: _Colors) -> VideoFrame:
        matrix = None  # the frame's own
        if colors.matrix:
            matrix = Colorspace.ITU709 if "709" in colors.matrix else Colorspace.ITU601
        is_hdr = _is_hdr(frame)
        rgb = self._reformatter.reformat(
            frame,
            format="gbrp16le" if is_hdr else "rgb24",  # these flags corrupt rows of rgb48
            src_colorspace=matrix,
            src_color_range=ColorRange.JPEG if colors.is_full_range else ColorRange.MPEG,
            dst_color_range=ColorRange.JPEG,
            interpolation=_ACCURATE_FLAGS,
        )
        return _tone_mapped(rgb) if is_hdr else rgb


def _view(frame: VideoFrame, index: int, channels: int) -> Pixels:
    """The decoder's own memory, with its pitch. A negative one means that it is bottom-up."""
    plane: Any = frame.planes[index]
    shape, pitch = (plane.height, plane.width, channels), plane.line_size
    rows: Pixels = np.ndarray(shape, np.uint8, plane, strides=(abs(pitch), channels, 1))
    return rows if pitch > 0 else rows[::-1]


def _colors_of(frame: VideoFrame, override: ColorMatrix | str | None) -> _Colors:
    pixels = frame.format
    if pixels.is_rgb or pixels.has_palette:
        return _Colors(ColorMatrix.BT601_FULL, True)
    if pixels.name.startswith(("gray", "ya", "mono")):
        is_limited = "limited" in override if override else frame.color_range == ColorRange.MPEG
        return _Colors(ColorMatrix.BT601_FULL, True, is_limited_gray=is_limited)
    if override:
        return _Colors(ColorMatrix(override), override.endswith("full"))
    # The standards make video limited unless it says otherwise.
    is_full = frame.color_range == ColorRange.JPEG or pixels.name.startswith("yuvj")
    is_untagged = frame.colorspace in _UNTAGGED
    if not (family := "bt601" if is_untagged else _FAMILIES.get(frame.colorspace)):
        return _Colors(None, is_full)
    matrix = ColorMatrix(f"{family}_{'full' if is_full else 'limited'}")
    warning = f"names no colour matrix, so {matrix} is assumed; a source's can be set"
    return _Colors(matrix, is_full, warning if is_untagged else None)


def _orientation_of(frame: VideoFrame) -> Orientation:
    """Reads its display matrix. An angle between the quarter turns goes to the nearest."""
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return Orientation()
    # It shows the point (x, y) at (a * x + c * y, b * x + d * y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return Orientation(False, a < 0, d < 0) if abs(a) >= abs(b) else Orientation(True, c < 0, b < 0)


def _upright(plane: Pixels, orientation: Orientation) -> Pixels:
    if not any(orientation):
        return plane
    pixels = whole_pixels(plane).T if orientation.transposes else whole_pixels(plane)
    return np.ascontiguousarray(orientation.flip(pixels))[..., None].view(np.uint8)


def _is_hdr(frame: VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG) and len(frame.format.components) >= 3


def _tone_mapped(deep: VideoFrame) -> VideoFrame:
    """Maps 16-bit RGB of high dynamic range to the 8-bit RGB that models were trained on.

    swscale can too, but spends seconds on a table, and then clips highlights or darkens the rest.
    """
    signal, to_light = np.asarray(deep.to_ndarray(), np.uint16), _light_table(deep.color_trc)
    pixels = np.empty(signal.shape, np.uint8)
    for top in range(0, len(signal), _BAND_ROWS):
        light = to_light.take(signal[top : top + _BAND_ROWS])
        if deep.color_primaries == _BT2020:
            light = light @ _TO_BT709.T
        steps = np.sqrt(light.clip(0, _BRIGHTEST) * np.float32(_STEPS**2 / _BRIGHTEST))
        pixels[top : top + _BAND_ROWS] = _level_table().take(steps.astype(np.uint16))
    return VideoFrame.from_numpy_buffer(pixels, "rgb24")


@functools.cache
def _light_table(transfer: int) -> NDArray[np.float32]:
    """What a display makes of each 16-bit value, by ITU-R BT.2100, as a share of white."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((128 * root - 107).clip(0) / (2413 - 2392 * root)) ** (16384 / 2610)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return np.asarray(nits / _WHITE_NITS, np.float32)


@functools.cache
def _level_table() -> Pixels:
    """The 8-bit level for each step. Steps follow the square root of light, to favour shadows."""
    light = np.linspace(0, 1, _STEPS + 1) ** 2 * _BRIGHTEST
    excess = (light - _KNEE).clip(0)
    shown = light - excess + (1 - _KNEE) * excess / (excess + 1 - _KNEE)
    return np.asarray(np.rint(255 * shown ** (1 / 2.4)), np.uint8)
