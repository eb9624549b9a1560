"""One decoder for each profile. Arrays are [H, W, anchors, ...], and points are x, y."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reference import Array
from reference.heads import F, exp, floats, lane_sum, sigmoid

HALF = F(0.5)


class Parameters(NamedTuple):
    """The fields that the model reads from a BoxDecode."""

    profile: str
    ssd_recipe: str | None
    task: str
    num_classes: int
    heads: Sequence[Any] | None  # each with a role, a level, a scale and a zero point
    anchors: Sequence[float] | None
    score_activation: str | None
    detection_threshold: float
    nms_iou_threshold: float | None
    max_detections: int
    model_input_size: tuple[int, int]
    original_image_size: tuple[int, int]
    resize: str
    source_roi: Iterable[int] | None
    destination: Iterable[int] | None


@dataclass
class Level:
    index: int
    heads: dict[str, Array]
    model_size: Array
    anchors: Array  # empty for a profile that has none

    def __post_init__(self) -> None:
        height, width, _ = next(iter(self.heads.values())).shape
        self.grid = floats([width, height])
        self.stride = self.model_size / self.grid
        self.cell = np.stack(np.meshgrid(range(width), range(height)), -1)[:, :, None].astype(F)
        self.centre = (self.cell + HALF) * self.stride

    def per_anchor(self, role: str, channels: int) -> Array:
        head = self.heads[role]
        return head.reshape(*head.shape[:2], -1, channels)


@dataclass
class Decoded:
    raw: Array  # the values that the box came from
    corners: Array  # in model pixels
    scores: Array  # before activation, with any background
    objectness: Array | None = None
    classes: slice | None = None  # the scores that are not background
    labels: Array | None = None  # each anchor's class, where it has one score
    extra: Array | None = None  # what an export has after its scores


def _around(centre: Array, size: Array) -> Array:
    return np.concatenate([centre - size * HALF, centre + size * HALF], -1)


def _from_distances(level: Level, sides: Array) -> Array:
    before, after = sides[..., :2] * level.stride, sides[..., 2:] * level.stride
    return np.concatenate([level.centre - before, level.centre + after], -1)


def _from_deltas(deltas: Array, centre: Array, size: Array) -> Array:
    return _around(deltas[..., :2] * size + centre, exp(deltas[..., 2:]) * size)


def _boxes_and_scores(level: Level, classes: int) -> tuple[Array, Array]:
    return level.per_anchor("boxes", 4), level.per_anchor("scores", classes)


def _dfl(op: Parameters, level: Level) -> Decoded:
    bins = level.per_anchor("boxes", 16)[:, :, None]
    weights = exp(bins - bins.max(-1, keepdims=True))
    sides = lane_sum(weights * np.arange(16, dtype=F)) / lane_sum(weights)
    scores = level.per_anchor("scores", op.num_classes)
    return Decoded(level.per_anchor("boxes", 64), _from_distances(level, sides), scores)


def _distances(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    return Decoded(raw, _from_distances(level, raw), scores)


def _anchored_yolo(
    op: Parameters, level: Level, squash: Callable[[Array], Array] = sigmoid
) -> Decoded:
    values = level.per_anchor("predictions", op.num_classes + 5)
    doubled = squash(values[..., :4]) * F(2)
    centre = (doubled[..., :2] + (level.cell - HALF)) * level.stride
    size = doubled[..., 2:] * doubled[..., 2:] * level.anchors
    return Decoded(values[..., :4], _around(centre, size), values[..., 5:], values[..., 4])


def _yolox(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    corners = _around((level.cell + raw[..., :2]) * level.stride, exp(raw[..., 2:]) * level.stride)
    return Decoded(raw, corners, scores, level.heads["objectness"])


def _decoded(op: Parameters, level: Level) -> Decoded:
    raw = level.per_anchor("boxes", 4)
    scores = level.heads["scores"].reshape(*raw.shape[:3], -1)
    if scores.shape[-1] == op.num_classes:
        return Decoded(raw, raw, scores)
    return Decoded(raw, raw, scores[..., 1:], scores[..., 0])


def _ssd(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    centre = level.centre
    if op.ssd_recipe == "ssd300":
        raw, scores = (
            level.per_anchor(role, len(level.anchors)).swapaxes(2, 3)
            for role in ("boxes", "scores")
        )
        step = F((8, 16, 32, 64, 100, 300)[level.index])
        centre = np.minimum((level.cell + HALF) * step, F(300))
    elif op.ssd_recipe != "torchvision_lite320":
        raw = raw[..., [1, 0, 3, 2]]
    corners = _from_deltas(raw * floats([0.1, 0.1, 0.2, 0.2]), centre, level.anchors)
    return Decoded(raw, corners, scores, classes=slice(1, None))


def _efficientdet(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    raw = raw[..., [1, 0, 3, 2]]
    return Decoded(raw, _from_deltas(raw, level.centre, level.anchors), scores)


def _rcnn(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, 1)
    deltas = np.minimum(raw, floats([np.inf, np.inf, 4.1351666, 4.1351666]))
    centre = level.cell * (level.model_size // level.grid)
    return Decoded(raw, _from_deltas(deltas, centre, level.anchors), scores)


def _from_fractions(level: Level, raw: Array) -> Array:
    return _around(raw[..., :2] * level.model_size, raw[..., 2:] * level.model_size)


def _detr(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes + 1)
    return Decoded(raw, _from_fractions(level, raw), scores, classes=slice(0, -1))


def _rt_detr(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    return Decoded(raw, _from_fractions(level, raw), scores)


def _export(op: Parameters, level: Level) -> Decoded:
    values = level.heads["predictions"].swapaxes(1, 2)[:, :, None]
    raw, scores, extra = np.split(values, [4, 4 + op.num_classes], -1)
    return Decoded(raw, _around(raw[..., :2], raw[..., 2:]), scores, extra=extra)


def _yolov5_export(op: Parameters, level: Level) -> Decoded:
    values = level.heads["predictions"][:, :, None]
    raw, objectness, scores, extra = np.split(values, [4, 5, 5 + op.num_classes], -1)
    corners = _around(raw[..., :2], raw[..., 2:])
    return Decoded(raw, corners, scores, objectness[..., 0], extra=extra)


def _labelled_rows(op: Parameters, level: Level) -> Decoded:
    raw, score, label, extra = np.split(level.heads["predictions"][:, :, None], [4, 5, 6], -1)
    corners = raw if op.profile == "end_to_end_v1" else _from_fractions(level, raw)
    return Decoded(raw, corners, score, labels=label[..., 0], extra=extra)


def _centres(op: Parameters, level: Level) -> Decoded:
    raw, scores = _boxes_and_scores(level, op.num_classes)
    return Decoded(raw, _around(raw[..., :2], raw[..., 2:]), scores)


def _centernet(op: Parameters, level: Level) -> Decoded:
    size, offset = level.per_anchor("size", 2), level.per_anchor("offset", 2)
    corners = _around((level.cell + offset) * level.stride, size * level.stride)
    scores = level.per_anchor("scores", op.num_classes)
    return Decoded(np.concatenate([offset, size], -1), corners, scores)


_PAIR = ("boxes", "scores")
# The decoder, and the roles of one level in their default order.
PROFILES: dict[str, tuple[Callable[..., Decoded], tuple[str, ...]]] = {
    "yolo_dfl_v1": (_dfl, _PAIR),
    "yolo26_v1": (_distances, _PAIR),
    "yolov6_v1": (_distances, _PAIR),
    "yolov5_v1": (_anchored_yolo, ("predictions",)),
    "yolov7_v1": (_anchored_yolo, ("predictions",)),
    "yolox_v1": (_yolox, ("boxes", "objectness", "scores")),
    "decoded_v1": (_decoded, _PAIR),
    "ssd_v1": (_ssd, _PAIR),
    "efficientdet_v1": (_efficientdet, _PAIR),
    "detr_v1": (_detr, _PAIR),
    "yolo_export_v1": (_export, ("predictions",)),
    "yolo_center_v1": (_centres, _PAIR),
    "centernet_v1": (_centernet, ("scores", "size", "offset")),
    "rcnn_proposals_v1": (_rcnn, _PAIR),
    "yolov5_export_v1": (_yolov5_export, ("predictions",)),
    "end_to_end_v1": (_labelled_rows, ("predictions",)),
    "rt_detr_v1": (_rt_detr, _PAIR),
    "rt_detr_export_v1": (_labelled_rows, ("predictions",)),
}
EXPORTS = ("yolo_export_v1", "yolov5_export_v1", "end_to_end_v1", "rt_detr_export_v1")
