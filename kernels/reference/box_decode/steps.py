"""What every profile shares: candidates, the way back to the image, NMS, keypoints and masks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from reference import Array
from reference.box_decode import checks
from reference.box_decode.anchors import DEFAULT_ANCHORS
from reference.box_decode.profiles import EXPORTS, HALF, PROFILES, Decoded, Level, Parameters
from reference.heads import F, exp, floats, lane_sum, real_values, sigmoid

_TASK_ROLES = {"detection": (), "pose": ("pose",), "segmentation": ("mask_coefficients",)}
_TRAINED_WITHOUT_NMS = (
    "detr_v1",
    "yolo26_v1",
    "centernet_v1",
    "end_to_end_v1",
    "rt_detr_v1",
    "rt_detr_export_v1",
)
_CLIP_BEFORE_NMS = ("torchvision_lite320", "efficientdet_v1", "rcnn_proposals_v1")


@np.errstate(all="ignore")
def box_decode(op: object, inputs: Sequence[Array]) -> list[Array]:
    """boxes, scores, classes, count, and then any pose, masks or levels."""
    op = Parameters._make(getattr(op, field) for field in Parameters._fields)
    levels, basis = _levels(op, inputs)
    found, order = _checked_candidates(op, levels)
    proposals = op.profile == "rcnn_proposals_v1"

    seen = found["corners"].reshape(-1, 2, 2)
    if _family(op) in _CLIP_BEFORE_NMS:
        _, destination = _rectangles(op)
        seen = seen.clip(destination[:2], destination[:2] + destination[2:])
    seen = _flushed(seen)
    order = order[(found["finite"] & (seen[:, 1] > seen[:, 0]).all(1))[order]]
    kept = _suppress(op, order, seen.reshape(-1, 4), found["level" if proposals else "class"])

    corners = _to_image(op, seen).reshape(-1, 4)
    if not proposals:
        corners = np.floor(corners.astype(np.float64) + 0.5).astype(np.int64)
    boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)
    kept = kept[(boxes[kept, 2:] > 0).all(1)]

    outputs = [
        _slots(op, boxes[kept], F if proposals else np.int32),
        _slots(op, found["score"][kept], F),
        _slots(op, found["class"][kept], np.int32),
        np.array([len(kept)], np.int32),
    ]
    if proposals:
        outputs.append(_slots(op, found["level"][kept], np.int32))
    elif op.task == "pose":
        outputs.append(_slots(op, found["pose"][kept], F))
    elif op.task == "segmentation":
        if op.profile in EXPORTS:
            basis = _resized(_resized(_flushed(basis).transpose(1, 2, 0), 0), 1)
        outputs.append(np.zeros((op.max_detections, 160, 160), np.uint8))
        for mask, index in zip(outputs[-1], kept, strict=False):
            _draw_mask(op, mask, basis, found["coefficients"][index], found["corners"][index])
    return outputs


def _slots(op: Parameters, rows: Array, dtype: DTypeLike) -> Array:
    slots = np.zeros((op.max_detections, *rows.shape[1:]), dtype)
    slots[: len(rows)] = rows
    return slots


def _family(op: Parameters) -> str:
    return op.ssd_recipe or op.profile


def _levels(op: Parameters, inputs: Sequence[Array]) -> tuple[list[Level], Array]:
    roles = PROFILES[op.profile][1] + (() if op.profile in EXPORTS else _TASK_ROLES[op.task])
    count = (len(inputs) - (op.task == "segmentation")) // len(roles)
    if op.heads:
        heads = {
            (str(head.role), head.level): real_values(array, head.scale, head.zero_point)
            for head, array in zip(op.heads, inputs, strict=True)
        }
    else:
        names = [(role, level) for level in range(count) for role in roles] + [("mask_basis", 0)]
        heads = dict(zip(names, map(real_values, inputs), strict=False))

    anchors = [floats(sizes) for sizes in DEFAULT_ANCHORS.get(_family(op), [])] or [
        np.empty((0, 2), F)
    ] * count
    if op.anchors is not None and len(op.anchors):
        each = [3] * count if op.profile.startswith("yolo") else [len(sizes) for sizes in anchors]
        anchors = np.split(floats(op.anchors).reshape(-1, 2), np.cumsum(each)[:-1])
    size = floats(op.model_input_size)
    levels = [
        Level(index, {role: heads[role, index] for role in roles}, size, anchors[index])
        for index in range(count)
    ]
    return levels, heads.get(("mask_basis", 0), np.empty(0, F))


def _checked_candidates(op: Parameters, levels: list[Level]) -> tuple[dict[str, Array], Array]:
    """Their columns, and their order."""
    decode = PROFILES[op.profile][0]
    decoded = [decode(op, level) for level in levels]
    anchors = checks.Anchors(levels, decoded)
    activation = checks.activation_of(op, decoded, anchors)
    if activation == "identity" and op.profile in ("yolov5_v1", "yolov7_v1"):
        decoded = [decode(op, level, squash=floats) for level in levels]

    parts = zip(levels, decoded, anchors.firsts, strict=True)
    by_level = [_candidates(op, activation, *part) for part in parts]
    found = {name: np.concatenate([part[name] for part in by_level]) for name in by_level[0]}
    order = np.argsort(-found["score"], kind="stable")
    order = order[: anchors.count]
    best = [anchors[number] for number in found["anchor"][order[:8]]]
    if activation == "identity":
        checks.check_probabilities([anchors[first] for first in anchors.firsts] + best[:1])
    checks.check_labels(op, found["class"])
    checks.check_boxes(op, activation, best, anchors.spread())
    return found, order


def _candidates(
    op: Parameters, activation: str, level: Level, decoded: Decoded, first: int
) -> dict[str, Array]:
    """The anchors whose scores pass, in raster and then anchor order."""
    values, classes = decoded.scores, decoded.classes or slice(0, None)
    best_class = values[..., classes].argmax(-1) + classes.start
    best = np.take_along_axis(values, best_class[..., None], -1)[..., 0]
    passes = (values < np.inf).all(-1) & np.isfinite(best)
    backgrounds = np.delete(values, np.arange(values.shape[-1])[classes], -1)
    passes &= np.isfinite(backgrounds).all(-1)

    activate = (lambda x: x) if activation == "identity" else sigmoid
    if op.profile == "rt_detr_v1":
        return _every_class(op, decoded, activate(values), passes)
    if decoded.labels is not None:
        passes &= np.isfinite(decoded.labels)
        best_class = decoded.labels
    if activation == "softmax":
        top = values.max(-1)
        score = exp(best - top) / lane_sum(exp(values - top[..., None]))
    else:
        score = activate(best)
    if decoded.objectness is not None:
        passes &= np.isfinite(decoded.objectness)
        least = F(op.detection_threshold if op.profile == "yolov5_export_v1" else 0)
        passes &= (activate(decoded.objectness) >= least) & (score >= least)
        score = activate(decoded.objectness) * score
    passes &= np.isfinite(score) & (score >= F(op.detection_threshold))

    if op.profile == "centernet_v1":
        passes &= _peaks(level.heads["scores"], best_class[..., 0])[..., None]
    if op.profile == "rcnn_proposals_v1":
        ranked = np.flatnonzero(passes)[np.argsort(-score[passes], kind="stable")]
        passes.flat[ranked[op.max_detections :]] = False

    found = {
        "score": score + F(0),
        "class": best_class,
        "anchor": first + np.arange(passes.size).reshape(passes.shape),
        "level": np.full(passes.shape, level.index),
        "corners": decoded.corners,
        "finite": _has_finite_box(decoded),
    }
    if op.task == "pose":
        found["pose"] = _keypoints(op, level, decoded)[:, :, None]
    if op.task == "segmentation":
        own = decoded.extra
        found["coefficients"] = level.per_anchor("mask_coefficients", 32) if own is None else own
    return {name: column[passes] for name, column in found.items()}


def _has_finite_box(decoded: Decoded) -> Array:
    return np.asarray(np.isfinite(decoded.raw).all(-1) & np.isfinite(decoded.corners).all(-1))


def _every_class(
    op: Parameters, decoded: Decoded, scores: Array, is_sound: Array
) -> dict[str, Array]:
    """The pairs of a query and a class that pass, by query and then by class."""
    passes = (
        is_sound[..., None] & np.isfinite(decoded.scores) & (scores >= F(op.detection_threshold))
    )
    queries, classes = np.nonzero(passes[0, :, 0])
    return {
        "score": scores[passes] + F(0),
        "class": classes,
        "anchor": queries,
        "corners": decoded.corners[0, queries, 0],
        "finite": _has_finite_box(decoded)[0, queries, 0],
    }


def _peaks(heat: Array, best_class: Array) -> Array:
    padded = np.pad(heat, ((1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    y, x = np.indices(best_class.shape)
    around = [padded[y + dy, x + dx, best_class] for dy in range(3) for dx in range(3)]
    return ~(np.stack(around) > heat[y, x, best_class]).any(0)


def _flushed(values: Array) -> Array:
    return np.where(abs(values) < 2.0**-40, F(0), values)


def _rectangles(op: Parameters) -> tuple[Array, Array]:
    source = np.array([*(op.source_roi or (0, 0, *op.original_image_size))])
    canvas = np.array(op.model_input_size)
    if op.destination is not None:
        destination = tuple(op.destination)
    elif op.resize == "letterbox":
        size = np.maximum(np.rint(source[2:] * (canvas / source[2:]).min()), 1)
        destination = (*(canvas - size) // 2, *size)
    else:
        destination = (0, 0, *canvas)
    return floats(source), floats(destination)


def _to_image(op: Parameters, points: Array) -> Array:
    source, destination = _rectangles(op)
    mapped = (points - destination[:2]) * source[2:] / destination[2:] + source[:2]
    return np.where(mapped > 0, np.minimum(mapped, floats(op.original_image_size)), F(0))


def _suppress(op: Parameters, order: Array, corners: Array, groups: Array) -> Array:
    threshold = op.nms_iou_threshold
    if threshold is None:
        threshold = 0 if op.profile in _TRAINED_WITHOUT_NMS else 0.45
    if threshold == 0:
        return order[: op.max_detections]
    low, high, groups = corners[order, :2], corners[order, 2:], groups[order]
    areas = (high - low).prod(1)
    alive, kept = np.ones(len(order), bool), list[np.intp]()
    while len(kept) < op.max_detections and alive.any():
        first = alive.argmax()
        kept.append(first)
        alive[first] = False
        rest = np.flatnonzero(alive & (groups == groups[first]))
        sides = np.minimum(high[rest], high[first]) - np.maximum(low[rest], low[first])
        shared = np.maximum(sides, 0).prod(1)
        union = (areas[first] + areas[rest]) - shared
        alive[rest[shared / union > F(threshold)]] = False
    return order[kept]


def _keypoints(op: Parameters, level: Level, decoded: Decoded) -> Array:
    if decoded.extra is not None:
        raw = decoded.extra.reshape(1, -1, 17, 3)
        pixels, visibility = raw[..., :2], raw[..., 2:]
    else:
        raw = level.per_anchor("pose", 3)
        if op.profile == "yolo26_v1":
            cells = raw[..., :2] + (level.cell + HALF)
        else:
            cells = raw[..., :2] * F(2) + level.cell
        pixels, visibility = cells * level.stride, sigmoid(raw[..., 2:])
    points = np.concatenate([_to_image(op, pixels), visibility], -1)
    return np.where(np.isfinite(raw).all(-1, keepdims=True), points, F(0))


def _resized(basis: Array, axis: int) -> Array:
    """Linear interpolation to 160, between the centres of the pixels."""
    lines = np.moveaxis(basis, axis, -1)
    side = lines.shape[-1]
    places = (((2 * np.arange(160) + 1) * side - 160) / 320).clip(0, side - 1)
    before, after = (
        lines[..., np.floor(places).astype(int)],
        lines[..., np.ceil(places).astype(int)],
    )
    shares = floats(places % 1)
    return np.moveaxis(np.where(shares == 0, before, before + (after - before) * shares), -1, axis)


def _draw_mask(
    op: Parameters, mask: Array, basis: Array, coefficients: Array, corners: Array
) -> None:
    (left, top), (right, bottom) = corners.reshape(2, 2) * (F(160) / floats(op.model_input_size))
    at = np.arange(160, dtype=F)
    inside = np.ix_((top <= at) & (at < bottom), (left <= at) & (at < right))
    sums = lane_sum(_flushed(basis[inside]) * _flushed(coefficients))
    mask[inside] = 255 * ((sums > 0) & np.isfinite(sums))
