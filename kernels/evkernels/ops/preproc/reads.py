"""Which pixels of its planes a Preproc's output depends on."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.contract import Specs
from evkernels.geometry import Rect
from evkernels.ops.preproc.parameters import Interpolation, Preproc
from evkernels.ops.preproc.planes import PLANES, Plane
from evkernels.regions import Region, Regions

_SKIP_ROWS = (Interpolation.NEAREST, Interpolation.BILINEAR)
_WIDEST_RADIUS = 2  # bicubic's, in destination pixels when shrinking and otherwise in source ones
_ROUNDING_PIXELS = 2


class _Window(NamedTuple):
    """At full resolution. Its last row and column are included."""

    image: int | None
    top: int
    bottom: int
    left: int
    right: int
    rows: NDArray[np.intp] | None = None  # if only these are read

    def in_plane(self, plane: Plane) -> Region:
        down, across = plane.height_divisor, plane.width_divisor
        top, stop, is_row_read = self.top // down, self.bottom // down + 1, None
        if self.rows is not None:
            is_row_read = np.zeros(stop - top, np.bool)
            is_row_read[self.rows // down - top] = True
        columns = slice(self.left // across, self.right // across + 1)
        return Region(self.image, slice(top, stop), columns, is_row_read)


def pixels_read(op: Preproc, inputs: Specs, outputs: Specs) -> list[Regions]:
    *outer, height, width, _ = inputs[0].shape
    if op.source_rois is None:
        windows = _visible_part(op, op.source_roi or Rect(0, 0, width, height), outputs[0].shape)
    else:
        # An ROI that is off the image may still read its edge. One that is dropped does no harm.
        windows = [
            _Window(
                roi.source_index,
                *_clamped(roi.y, roi.y + roi.height - 1, height),
                *_clamped(roi.x, roi.x + roi.width - 1, width),
            )
            for roi in op.source_rois
            if 0 <= roi.source_index < math.prod(outer) and min(roi.width, roi.height) > 0
        ]
    return [[window.in_plane(plane) for window in windows] for plane in PLANES[op.input_format]]


def _visible_part(op: Preproc, source: Rect, canvas: tuple[int, ...]) -> list[_Window]:
    x, y, width, height = op.destination
    down = range(max(-y, 0), min(height, canvas[-3] - y))
    across = range(max(-x, 0), min(width, canvas[-2] - x))
    if not (down and across):
        return []
    top, bottom = (source.y + at for at in _reach(down, source.height, height))
    left, right = (source.x + at for at in _reach(across, source.width, width))
    rows = None
    if source.height > height and op.interpolation in _SKIP_ROWS:
        rows = source.y + _sampled(down, source.height, height, op.interpolation)
    return [_Window(None, top, bottom, left, right, rows)]


def _reach(indices: range, before: int, after: int) -> tuple[int, int]:
    """The first and last source pixels that any filter could take for these destination ones."""
    ratio = before / after
    margin = _WIDEST_RADIUS * max(ratio, 1) + _ROUNDING_PIXELS
    first, last = indices.start * ratio - margin, indices.stop * ratio + margin
    return _clamped(math.floor(first), math.ceil(last), before)


def _sampled(indices: range, before: int, after: int, interpolation: str) -> NDArray[np.intp]:
    """The source pixels that have any weight, with the firmware's own FP32 roundings."""
    half, ratio = np.float32(0.5), np.float32(before) / np.float32(after)
    places = (np.arange(indices.start, indices.stop, dtype=np.float32) + half) * ratio - half
    taps = np.floor(places)
    if interpolation == Interpolation.BILINEAR:
        taps = np.concatenate([taps, np.ceil(places)])
    return taps.astype(np.intp).clip(0, before - 1)


def _clamped(first: int, last: int, extent: int) -> tuple[int, int]:
    return min(max(first, 0), extent - 1), min(max(last, 0), extent - 1)
