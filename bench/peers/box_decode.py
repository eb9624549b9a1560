"""BoxDecode against a NumPy decode that thresholds first, with OpenCV's NMS."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from bench.scenes import FULL_HD
from evkernels.catalogue import Case
from evrun import ops
from evrun.media import letterbox
from reference import Array

_IOU = 0.45  # the default of both profiles
_GRIDS = (80, 40, 20)
_STRIDES = np.concatenate([np.full((side**2, 1), 640 / side, np.float32) for side in _GRIDS])
_CELLS = np.concatenate([np.indices((side, side))[::-1].reshape(2, -1).T for side in _GRIDS])
_CENTRES = np.tile((_CELLS.astype(np.float32) + 0.5) * _STRIDES, 2)
_OUTWARDS = _STRIDES * np.array([-1, -1, 1, 1], np.float32)
_BINS = np.stack([np.arange(16), np.ones(16)], 1).astype(np.float32)
_PLACED = letterbox(FULL_HD, (640, 640))
_ORIGIN = np.array([_PLACED.x, _PLACED.y] * 2, np.float32)
_LIMIT = np.array(FULL_HD * 2, np.float32)


def comparisons(case: Case) -> list[Comparison]:
    if case.title.endswith("export"):
        return [Comparison(partial(_checked, _numpy_export), required=1, goal=2, tolerance=None)]
    required, goal = (1, 4) if case.title.endswith("threshold 0") else (4, 10)
    return [Comparison(partial(_checked, _numpy_heads), required, goal, tolerance=None)]


def _checked(decode: Callable[..., list[Array]], job: HostJob) -> Recipes:
    peer = partial(decode, job.op, job.arrays)
    boxes, (ours, _, _, (count,)) = peer()[0], job.expected_arrays
    if len(boxes) != count or np.abs(boxes - ours[:count]).max() > 1:
        raise AssertionError(f"NumPy's {len(boxes)} boxes are not our {count}")
    return {"NumPy + OpenCV NMS": peer}


def _corners(bins: Array, anchors: Array) -> Array:
    """Dequantized logits are too small to overflow, so their greatest is not subtracted."""
    sums = np.exp(bins).reshape(-1, 16) @ _BINS
    sides = (sums[:, 0] / sums[:, 1]).reshape(-1, 4)
    return np.asarray(_CENTRES[anchors] + sides * _OUTWARDS[anchors])


def _suppressed(op: ops.BoxDecode, corners: Array, scores: Array, classes: Array) -> list[Array]:
    in_model = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    # OpenCV has no limit on the boxes that it keeps, so it gets a few times as many as can be.
    arguments: Any = in_model, scores, classes, 0, _IOU, 1, 3 * op.max_detections
    kept = np.asarray(cv2.dnn.NMSBoxesBatched(*arguments))[: op.max_detections]
    corners = (corners[kept] - _ORIGIN) * (op.original_image_size[0] / _PLACED.width)
    boxes = (np.minimum(np.maximum(corners, 0), _LIMIT) + 0.5).astype(np.int32)
    boxes[:, 2:] -= boxes[:, :2]
    whole = np.minimum(boxes[:, 2], boxes[:, 3]) > 0
    return [boxes[whole], scores[kept[whole]], classes[kept[whole]]]


def _numpy_heads(op: ops.BoxDecode, arrays: Sequence[Array]) -> list[Array]:
    """One flat comparison in int8 finds the cells. It is several times faster than `max(-1)`."""
    assert op.heads
    threshold, first, parts = op.detection_threshold, 0, []
    for level, side in enumerate(_GRIDS):
        boxes, scores = arrays[2 * level : 2 * level + 2]
        of_boxes, of_scores = op.heads[2 * level : 2 * level + 2]
        assert of_scores.scale
        cells: Any = slice(None)
        if threshold:
            least = math.log(threshold / (1 - threshold)) / of_scores.scale + of_scores.zero_point
            cells = np.flatnonzero(scores.reshape(-1) >= math.ceil(least)) // op.num_classes
        rows = scores.reshape(side**2, -1)[cells]
        classes = rows.argmax(1)
        best = rows[np.arange(len(rows)), classes]
        logits = (best - np.float32(of_scores.zero_point)) * np.float32(of_scores.scale)
        bins = boxes.reshape(side**2, -1)[cells] * np.float32(of_boxes.scale)
        parts.append((np.arange(first, first + side**2)[cells], bins, logits, classes))
        first += side**2
    anchors, bins, logits, classes = map(np.concatenate, zip(*parts, strict=True))
    return _suppressed(op, _corners(bins, anchors), 1 / (1 + np.exp(-logits)), classes)


def _numpy_export(op: ops.BoxDecode, arrays: Sequence[Array]) -> list[Array]:
    (predictions,) = arrays[0]
    best = predictions[4:].max(0)
    anchors = np.flatnonzero(best >= op.detection_threshold)
    rows = predictions[:, anchors].T
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    return _suppressed(op, corners, best[anchors], rows[:, 4:].argmax(1))
