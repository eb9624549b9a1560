"""Makes a job that Preproc takes from an image, or a crop, that is too large for it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.geometry import Rect
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.ops.preproc.planes import PLANES, is_yuv
from evrun.client.ports import Input
from evrun.errors import InvalidRequest
from evrun.media.preprocessing.image_input import ImageInput
from evrun.media.preprocessing.placement import Geometry
from evrun.media.preprocessing.resampling import Span, resample
from evrun.ops import ColorMatrix, InputFormat, Interpolation, Preproc, Roi

_OFF_THE_CANVAS = Rect(-1, -1, 1, 1)
_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}  # of red and of blue


class Job(NamedTuple):
    op: Preproc
    planes: tuple[Input, ...]


def crop_job(op: Preproc, image: ImageInput, geometry: Geometry) -> Job:
    """Only the crop's pixels travel, and they keep their detail if Preproc can take them all."""
    roi, specs = geometry.source_roi, PLANES[image.format]
    left, right = _window(roi.x, roi.width, image.size[0], specs[-1].width_divisor)
    top, bottom = _window(roi.y, roi.height, image.size[1], specs[-1].height_divisor)
    if max(roi.width, roi.height, right - left, bottom - top) > MAX_SIDE:
        return resized_job(op, image, geometry)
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
    return Job(replace(op, source_rois=[record]), planes)


def _window(start: int, extent: int, side: int, step: int) -> tuple[int, int]:
    """The part of the image under a crop, or nearest to it, in whole chroma samples."""
    first, last = (min(max(index, 0), side - 1) for index in (start, start + extent - 1))
    return first // step * step, (last // step + 1) * step


def resized_job(op: Preproc, image: ImageInput, geometry: Geometry) -> Job:
    """The host makes the pixels that show on the canvas, and Preproc does all the rest.

    Resizing in two steps would not give what the model's own resize of the whole picture does.
    """
    roi, destination = geometry.source_roi, geometry.destination
    keeps_size = (roi.width, roi.height) == (destination.width, destination.height)
    if op.interpolation == Interpolation.IDENTITY and not keeps_size:
        raise InvalidRequest(
            "interpolation",
            f"identity cannot resize, got {roi.width}x{roi.height} to "
            f"{destination.width}x{destination.height}",
        )
    (x, across), (y, down) = _shown(geometry, 0), _shown(geometry, 1)
    was_yuv = is_yuv(image.format)
    channels = 1 if image.format == InputFormat.GRAY else 3
    is_shown = across.pixels > 0 and down.pixels > 0
    place = Rect(x, y, across.pixels, down.pixels) if is_shown else _OFF_THE_CANVAS
    pixels = np.zeros((*image.batch, place.height, place.width, channels), np.uint8)
    for index in np.ndindex(*image.batch) if is_shown else ():
        resized = np.dstack([*_resized(image, index, roi, across, down, op.interpolation)])
        pixels[index] = _to_rgb(resized, image.color_matrix) if was_yuv else resized
    op = replace(
        op,
        input_format=InputFormat.RGB if was_yuv else image.format,
        color_matrix=ColorMatrix.BT601_FULL,
        interpolation=Interpolation.IDENTITY,
        destination=place,
        clip_destination=not is_shown,
    )
    return Job(op, (pixels,))


def _shown(geometry: Geometry, axis: int) -> tuple[int, Span]:
    """The first of the canvas's pixels whose centres are in the image, and what they cover."""
    start, extent = (*geometry.source_roi,)[axis::2]
    place, count = (*geometry.destination,)[axis::2]
    image_start, image_stop = (
        math.ceil((edge - start) * count / extent - 0.5) for edge in (0, geometry.source_size[axis])
    )
    first = max(0, -place, image_start)
    stop = min(count, geometry.canvas_size[axis] - place, image_stop)
    covered = (start + index * extent / count for index in (first, stop))
    return place + first, Span(next(covered), next(covered), stop - first)


def _resized(
    image: ImageInput,
    index: tuple[int, ...],
    roi: Rect,
    across: Span,
    down: Span,
    interpolation: str,
) -> Iterator[NDArray[np.uint8]]:
    for plane, spec in zip(image.planes, PLANES[image.format], strict=True):
        x_scale, y_scale = (image.reduction * n for n in (spec.width_divisor, spec.height_divisor))
        columns, plane_across = _in_plane(roi.x, roi.width, across, image.origin[0], x_scale)
        rows, plane_down = _in_plane(roi.y, roi.height, down, image.origin[1], y_scale)
        for channel in np.moveaxis(np.asarray(plane)[index][rows, columns], -1, 0):
            yield resample(channel, plane_across, plane_down, interpolation)


def _in_plane(start: int, extent: int, span: Span, origin: float, scale: int) -> tuple[slice, Span]:
    """A crop's part of a plane, beyond which no filter may read, and the span within that."""
    first = max(0, math.floor(origin + start / scale))
    part = slice(first, math.ceil(origin + (start + extent) / scale))
    shift = origin - first
    return part, Span(span.start / scale + shift, span.stop / scale + shift, span.pixels)


def _to_rgb(yuv: NDArray[np.uint8], matrix: ColorMatrix) -> NDArray[np.uint8]:
    """Preproc takes no YUV that has chroma for every pixel."""
    family, _, levels = matrix.partition("_")
    red, blue = _LUMA_WEIGHTS[family]
    black, luma_range, chroma_range = (16, 219, 224) if levels == "limited" else (0, 255, 255)
    luma = np.array((red, 1 - red - blue, blue))
    u, v = ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)
    from_rgb = np.array([luma * luma_range, u * chroma_range, v * chroma_range]) / 255
    rgb = (yuv - np.array((black, 128, 128), np.float32)) @ np.linalg.inv(from_rgb).T.astype("f4")
    return np.asarray(np.rint(rgb).clip(0, 255), np.uint8)
