"""BoxDecode against edgefirst-hal, and a NumPy decode that thresholds first, with OpenCV's NMS."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import edgefirst_hal as hal
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipe, Recipes
from bench.peers.edgefirst import tensor_of
from bench.scenes import FULL_HD
from evkernels.catalogue import Case
from evrun import ops
from evrun.media import letterbox
from reference import Array

_IOU = 0.45  # the default of both profiles
_CANDIDATES = 3  # that go to NMS, for each box that can be kept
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
    """edgefirst-hal leaves its boxes on the model's canvas, and they are moved outside its time."""
    numpy, edgefirst = partial(decode, job.op, job.arrays), _edgefirst(job.op, job.arrays)
    ours, _, _, (count,) = job.expected_arrays
    boxes = numpy()[0]
    if len(boxes) != count or np.abs(boxes - ours[:count]).max() > 1:
        raise AssertionError(f"NumPy's {len(boxes)} boxes are not our {count}")
    # It orders equal scores in another way, so it may keep another box of the same object.
    boxes, whole = _in_original(job.op, edgefirst()[0])
    shared = (np.abs(ours[:count, None] - boxes[whole]).max(-1).min(-1) <= 1).sum()
    if shared < 0.95 * max(count, whole.sum()):
        raise AssertionError(f"edgefirst-hal finds only {shared} of our {count} boxes")
    return {"NumPy + OpenCV NMS": numpy, "edgefirst-hal": edgefirst}


def _edgefirst(op: ops.BoxDecode, arrays: Sequence[Array]) -> Recipe:
    settings = op.detection_threshold, _IOU, hal.Nms.ClassAware
    if len(arrays) == 1:
        export = hal.Output.detection(list(arrays[0].shape))
        decoder = hal.Decoder.new_from_outputs([export], *settings)
    else:
        arrays = [array[None] for array in arrays]
        decoder = hal.Decoder.new_from_json_str(json.dumps(_schema(op, arrays)), *settings)
    decoder.max_det, decoder.pre_nms_top_k = op.max_detections, _CANDIDATES * op.max_detections
    tensors = list(map(tensor_of, arrays))
    for tensor, head in zip(tensors, op.heads or (), strict=True):
        if head.scale:
            tensor.set_quantization_per_tensor(head.scale, head.zero_point)
    return partial(decoder.decode, tensors, op.max_detections)


def _schema(op: ops.BoxDecode, arrays: Sequence[Array]) -> dict[str, Any]:
    """Describes the raw heads to edgefirst-hal."""

    def shaped(**axes: int) -> dict[str, Any]:
        return {"shape": [*axes.values()], "dshape": [{name: n} for name, n in axes.items()]}

    def quantization(head: Any) -> dict[str, Any]:
        return {"scale": head.scale, "zero_point": head.zero_point, "dtype": "int8"}

    def levels(role: str, axis: str, **more: str) -> list[dict[str, Any]]:
        return [
            {"name": f"{role}_{head.level}", "type": role, "dtype": "int8", **more}
            | {"scale_index": head.level, "stride": 640 // side}
            | {"quantization": quantization(head)}
            | shaped(batch=1, height=side, width=side, **{axis: channels})
            for head, array in zip(op.heads or (), arrays, strict=True)
            for _, side, _, channels in [array.shape]
            if head.role == role
        ]

    boxes = {"name": "boxes", "type": "boxes", "decoder": "ultralytics", "encoding": "dfl"}
    scores = {"name": "scores", "type": "scores", "decoder": "ultralytics"}
    return {
        "schema_version": 2,
        "decoder_version": "yolov8",
        "outputs": [
            boxes
            | shaped(batch=1, box_coords=4, num_boxes=len(_CELLS))
            | {"outputs": levels("boxes", "num_features")},
            scores
            | shaped(batch=1, num_classes=op.num_classes, num_boxes=len(_CELLS))
            | {"outputs": levels("scores", "num_classes", activation_required="sigmoid")},
        ],
    }


def _corners(bins: Array, anchors: Array) -> Array:
    """Dequantized logits are too small to overflow, so their greatest is not subtracted."""
    sums = np.exp(bins).reshape(-1, 16) @ _BINS
    sides = (sums[:, 0] / sums[:, 1]).reshape(-1, 4)
    return np.asarray(_CENTRES[anchors] + sides * _OUTWARDS[anchors])


def _suppressed(op: ops.BoxDecode, corners: Array, scores: Array, classes: Array) -> list[Array]:
    in_model = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    arguments: Any = in_model, scores, classes, 0, _IOU, 1, _CANDIDATES * op.max_detections
    kept = np.asarray(cv2.dnn.NMSBoxesBatched(*arguments))[: op.max_detections]
    boxes, whole = _in_original(op, corners[kept])
    return [boxes[whole], scores[kept[whole]], classes[kept[whole]]]


def _in_original(op: ops.BoxDecode, corners: Array) -> tuple[Array, Array]:
    """The boxes in the original image, and which of them are not empty there."""
    corners = (corners - _ORIGIN) * (op.original_image_size[0] / _PLACED.width)
    boxes = (np.minimum(np.maximum(corners, 0), _LIMIT) + 0.5).astype(np.int32)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes, np.minimum(boxes[:, 2], boxes[:, 3]) > 0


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
