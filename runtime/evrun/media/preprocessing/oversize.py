"""Resizes on the host an image, or a crop, that is too large for Preproc.

The host makes only the pixels that show on the canvas, with the model's own interpolation, and
Preproc does the rest. Resizing in two steps would not give what the model was trained on.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evkernels.geometry import Rect
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.ops.preproc.planes import PLANES, is_yuv
from evrun.client.ports import Input
from evrun.errors import InvalidRequest
from evrun.media.geometry import Geometry
from evrun.media.images.raster import Pixels
from evrun.media.preprocessing.image_input import ImageInput
from evrun.ops import ColorMatrix, InputFormat, Interpolation, Preproc, Roi

_OFF_THE_CANVAS = Rect(-1, -1, 1, 1)
_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}  # of red and of blue
_PILLOW_FILTERS = {
    Interpolation.BILINEAR_ANTIALIAS: Image.Resampling.BILINEAR,
    Interpolation.BICUBIC_ANTIALIAS: Image.Resampling.BICUBIC,
    Interpolation.BOX_AVERAGE: Image.Resampling.BOX,
}


class PreprocCall(NamedTuple):
    """The arguments of one `client.run`."""

    op: Preproc
    planes: tuple[Input, ...]


class _Sampling(NamedTuple):
    """On one axis, this many new `pixels` cover the old ones from `start` to `stop`."""

    start: float
    stop: float
    pixels: int


def crop_call(op: Preproc, image: ImageInput, geometry: Geometry) -> PreprocCall:
    """Only the crop's pixels travel, and they keep their detail if Preproc can take them all."""
    roi, specs = geometry.source_roi, PLANES[image.format]
    left, right = window(roi.x, roi.width, image.size[0], specs[-1].width_divisor)
    top, bottom = window(roi.y, roi.height, image.size[1], specs[-1].height_divisor)
    if max(roi.width, roi.height, right - left, bottom - top) > MAX_SIDE:
        return resized_call(op, image, geometry)
    planes = tuple(
        np.asarray(plane)[
            top // spec.height_divisor : bottom // spec.height_divisor,
            left // spec.width_divisor : right // spec.width_divisor,
        ]
        for plane, spec in zip(image.planes, specs, strict=True)
    )
    # A crop that is wholly outside the image is all padding, however far away it is.
    x, y = (min(max(start, -MAX_SIDE), MAX_SIDE) for start in (roi.x - left, roi.y - top))
    record = Roi(0, x, y, roi.width, roi.height, geometry.destination)
    return PreprocCall(replace(op, source_rois=[record]), planes)


def window(start: int, extent: int, side: int, step: int) -> tuple[int, int]:
    """The part of the image under a crop, or nearest to it, in whole chroma samples."""
    first, last = (min(max(index, 0), side - 1) for index in (start, start + extent - 1))
    return first // step * step, (last // step + 1) * step


def resized_call(op: Preproc, image: ImageInput, geometry: Geometry) -> PreprocCall:
    """Resizes the region here, so that Preproc has only to place it and convert its values."""
    roi, destination, reduction = geometry.source_roi, geometry.destination, image.reduction
    keeps_size = (roi.width, roi.height) == (destination.width, destination.height)
    if op.interpolation == Interpolation.IDENTITY and not keeps_size:
        raise InvalidRequest(
            "interpolation",
            f"identity cannot resize, got {roi.width}x{roi.height} to "
            f"{destination.width}x{destination.height}",
        )
    (x, across), (y, down) = _visible(geometry, 0), _visible(geometry, 1)

    def resized_channels(index: tuple[int, ...]) -> Iterator[Pixels]:
        for plane, spec in zip(image.planes, PLANES[image.format], strict=True):
            x_scale, y_scale = spec.width_divisor * reduction, spec.height_divisor * reduction
            columns, plane_across = _in_plane(roi.x, roi.width, across, image.origin[0], x_scale)
            rows, plane_down = _in_plane(roi.y, roi.height, down, image.origin[1], y_scale)
            for channel in np.moveaxis(np.asarray(plane)[index][rows, columns], -1, 0):
                yield _resample(channel, plane_across, plane_down, op.interpolation)

    was_yuv = is_yuv(image.format)
    channels = 1 if image.format == InputFormat.GRAY else 3
    is_visible = across.pixels > 0 and down.pixels > 0
    place = Rect(x, y, across.pixels, down.pixels) if is_visible else _OFF_THE_CANVAS
    pixels = np.zeros((*image.batch, place.height, place.width, channels), np.uint8)
    for index in np.ndindex(*image.batch) if is_visible else ():
        resized = np.dstack([*resized_channels(index)])
        pixels[index] = _to_rgb(resized, image.color_matrix) if was_yuv else resized
    op = replace(
        op,
        input_format=InputFormat.RGB if was_yuv else image.format,
        color_matrix=ColorMatrix.BT601_FULL,
        interpolation=Interpolation.IDENTITY,
        destination=place,
        clip_destination=not is_visible,
    )
    return PreprocCall(op, (pixels,))


def _visible(geometry: Geometry, axis: int) -> tuple[int, _Sampling]:
    """The first of the canvas's pixels whose centres are in the image, and what they cover."""
    start, extent = (*geometry.source_roi,)[axis::2]
    place, count = (*geometry.destination,)[axis::2]
    image_start, image_stop = (
        math.ceil((edge - start) * count / extent - 0.5) for edge in (0, geometry.source_size[axis])
    )
    first = max(0, -place, image_start)
    stop = min(count, geometry.canvas_size[axis] - place, image_stop)
    covered = (start + index * extent / count for index in (first, stop))
    return place + first, _Sampling(next(covered), next(covered), stop - first)


def _in_plane(
    start: int, extent: int, axis: _Sampling, origin: float, scale: int
) -> tuple[slice, _Sampling]:
    """A crop's part of a plane, beyond which no filter may read, and the sampling within it."""
    first = max(0, math.floor(origin + start / scale))
    part = slice(first, math.ceil(origin + (start + extent) / scale))
    shift = origin - first
    return part, _Sampling(axis.start / scale + shift, axis.stop / scale + shift, axis.pixels)


def _to_rgb(yuv: Pixels, matrix: ColorMatrix) -> Pixels:
    """The host converts the colours too, since Preproc takes no 4:4:4 YUV."""
    family, _, levels = matrix.partition("_")
    red, blue = _LUMA_WEIGHTS[family]
    black, luma_range, chroma_range = (16, 219, 224) if levels == "limited" else (0, 255, 255)
    luma = np.array((red, 1 - red - blue, blue))
    u, v = ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)
    from_rgb = np.array([luma * luma_range, u * chroma_range, v * chroma_range]) / 255
    rgb = (yuv - np.array((black, 128, 128), np.float32)) @ np.linalg.inv(from_rgb).T.astype("f4")
    return np.asarray(np.rint(rgb).clip(0, 255), np.uint8)


def _resample(channel: Pixels, across: _Sampling, down: _Sampling, interpolation: str) -> Pixels:
    """Resizes one channel as Preproc would. Beyond the channel, its edge is repeated."""
    if interpolation in _PILLOW_FILTERS:
        return _filtered(channel, across, down, _PILLOW_FILTERS[Interpolation(interpolation)])
    rows, columns = _taps(down, interpolation), _taps(across, interpolation)
    total = np.full((down.pixels, across.pixels), 0.5, np.float32)
    for ys, row_weights in rows:
        picked = channel[ys.clip(0, len(channel) - 1)]
        line = sum(picked.take(xs, 1, mode="clip") * weights for xs, weights in columns)
        total += line * row_weights[:, None]
    return total.clip(0, 255).astype(np.uint8)


def _filtered(
    channel: Pixels, across: _Sampling, down: _Sampling, kind: Image.Resampling
) -> Pixels:
    margins = [
        (math.ceil(max(0, -axis.start)), math.ceil(max(0, axis.stop - side)))
        for axis, side in zip((down, across), channel.shape, strict=True)
    ]
    (top, _), (left, _) = margins
    box = across.start + left, down.start + top, across.stop + left, down.stop + top
    image = Image.fromarray(np.pad(channel, margins, "edge"))
    return np.asarray(image.resize((across.pixels, down.pixels), kind, box))


def _taps(
    axis: _Sampling, interpolation: str
) -> list[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Indices and their weights. Pillow has no resize that skips pixels, as OpenCV's does."""
    places = axis.start + (np.arange(axis.pixels) + 0.5) * (axis.stop - axis.start) / axis.pixels
    below, fraction = np.divmod(places - 0.5, 1)
    first, t = below.astype(np.intp), fraction.astype(np.float32)
    if interpolation == Interpolation.BILINEAR:
        return [(first, 1 - t), (first + 1, t)]
    if interpolation == Interpolation.BICUBIC:
        near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
        far = [((3.75 - 0.75 * d) * d - 6) * d + 3 for d in (1 + t, 2 - t)]
        return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]
    return [(first, np.ones_like(t))]
