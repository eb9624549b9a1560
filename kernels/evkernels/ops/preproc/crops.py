"""Decides which part of which frame goes where on each canvas."""

import math
from typing import NamedTuple

import numpy as np

from evkernels.errors import InvalidRequest, Unsupported
from evkernels.geometry import Rect, is_inside
from evkernels.ops.preproc.canvas import Canvas
from evkernels.ops.preproc.descriptor import MAX_BOX_TAPS, MAX_CLIPPED, MAX_CROPS, MAX_SIDE
from evkernels.ops.preproc.parameters import AcceptedRoi, Interpolation, Preproc, Roi, RoiFacts
from evkernels.ops.preproc.planes import SourceFrames
from evkernels.pacing import paced

_MAX_ROIS = 4096
MAX_ORIGIN = 8192


class Crop(NamedTuple):
    frame: int
    source: Rect
    destination: Rect


def admit_crops(
    op: Preproc, source: SourceFrames, canvas: Canvas
) -> tuple[list[Crop], RoiFacts | None]:
    """Without an ROI list there is one crop, which every frame shares."""
    _admit_destination(op, canvas)
    if op.source_rois is not None:
        return _select_rois(op, list(op.source_rois), source, canvas)
    if canvas.outer != source.outer:
        raise InvalidRequest(
            "outputs[0].shape",
            f"the leading axes must be the inputs' {list(source.outer)}, got {list(canvas.outer)}",
        )
    crop = Crop(0, op.source_roi or Rect(0, 0, *source.size), op.destination)
    if not is_inside(crop.source, source.size):
        raise InvalidRequest("source_roi", _must_lie_in(source.size, "source", crop.source))
    _require_resizable(op.interpolation, crop, "interpolation")
    return [crop], None


def _admit_destination(op: Preproc, canvas: Canvas) -> None:
    rect = op.destination
    if not _has_pixels(rect):
        raise InvalidRequest("destination", f"must have a positive size, got {rect}")
    if not op.clip_destination and not is_inside(rect, canvas.size):
        rule = _must_lie_in(canvas.size, "canvas", rect)
        raise InvalidRequest("destination", f"{rule}; set clip_destination to cut it to the canvas")
    _require_clippable(rect, "destination")


def _select_rois(
    op: Preproc, rois: list[Roi], source: SourceFrames, canvas: Canvas
) -> tuple[list[Crop], RoiFacts]:
    capacity = math.prod(canvas.outer)
    if op.source_roi:
        raise InvalidRequest("source_roi", f"cannot go with source_rois, got {op.source_roi}")
    if len(rois) > _MAX_ROIS:
        raise InvalidRequest(
            "source_rois", f"may have at most {_MAX_ROIS} entries, got {len(rois)}"
        )
    if capacity > MAX_CROPS:
        raise InvalidRequest(
            "outputs[0].shape", f"an ROI list fills at most {MAX_CROPS} slots, got {capacity}"
        )
    accepted, valid = list[tuple[int, Crop]](), 0
    for index, roi in enumerate(paced(rois)):
        area = Rect(roi.x, roi.y, roi.width, roi.height)
        crop = Crop(roi.source_index, area, roi.destination or op.destination)
        if _is_valid(crop, source, canvas, op.clip_destination):
            valid += 1
            if valid <= capacity:
                accepted.append((index, crop))
    for index, crop in paced(accepted):
        _require_clippable(crop.destination, f"source_rois[{index}].destination")
        _require_resizable(op.interpolation, crop, f"source_rois[{index}]")
    return [crop for _, crop in accepted], RoiFacts(
        accepted_rois=tuple(
            AcceptedRoi(index, crop.destination) for index, crop in paced(accepted)
        ),
        requested_rois=len(rois),
        dropped_invalid=len(rois) - valid,
        dropped_overflow=valid - len(accepted),
    )


def _is_valid(crop: Crop, source: SourceFrames, canvas: Canvas, clips: bool) -> bool:
    x, y, width, height = crop.source
    return (
        0 <= crop.frame < source.frames
        and all(1 <= side <= MAX_SIDE for side in (width, height))
        and max(abs(x), abs(y)) <= MAX_ORIGIN
        and (_has_pixels(crop.destination) if clips else is_inside(crop.destination, canvas.size))
    )


def _has_pixels(rect: Rect) -> bool:
    return rect.width > 0 and rect.height > 0


def _must_lie_in(size: tuple[int, int], what: str, rect: Rect) -> str:
    return f"must have a positive size and lie in the {size[0]}x{size[1]} {what}, got {rect}"


def _require_clippable(rect: Rect, field: str) -> None:
    if max(map(abs, rect)) > MAX_CLIPPED:
        raise Unsupported(
            field,
            f"a clipped destination has sides of at most {MAX_CLIPPED} and an origin within "
            f"{MAX_CLIPPED} of the canvas's, got {rect}",
        )


def _require_resizable(interpolation: str, crop: Crop, field: str) -> None:
    before = crop.source.width, crop.source.height
    after = crop.destination.width, crop.destination.height
    resize = f"{before[0]}x{before[1]} to {after[0]}x{after[1]}"
    if interpolation == Interpolation.IDENTITY and before != after:
        raise InvalidRequest(field, f"identity cannot resize, got {resize}")
    if interpolation == Interpolation.BOX_AVERAGE:
        across, down = map(_box_footprint, before, after)
        if max(across, down) > MAX_BOX_TAPS:
            raise Unsupported(
                field,
                f"box_average takes at most {MAX_BOX_TAPS} pixels on each axis, but {resize} has a "
                f"footprint of {across}x{down}; use bilinear_antialias, which has no such limit",
            )


def _box_footprint(source_extent: int, destination_extent: int) -> int:
    """The most taps of any destination index, with the firmware's own FP32 roundings."""
    if destination_extent > MAX_SIDE:
        return 2  # an enlargement, with too many indices to try
    half = np.float32(0.5)
    ratio = np.float32(source_extent) / np.float32(destination_extent)
    centres = ((np.arange(destination_extent, dtype=np.float32) + half) * ratio - half) + half
    return int((np.ceil(centres + ratio * half) - np.floor(centres - ratio * half)).max())
