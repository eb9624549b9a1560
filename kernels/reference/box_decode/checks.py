"""Heads that contradict their settings, as the manual states it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reference import Array
from reference.box_decode.profiles import Decoded, Level, Parameters
from reference.heads import F, floats

LEAST, MOST = F(-0.05), F(1.05)
_CORNERS = ("decoded_v1", "end_to_end_v1")
_CENTRES = ("yolo_export_v1", "yolo_center_v1", "yolov5_export_v1")
_FRACTIONS = ("detr_v1", "rt_detr_v1", "rt_detr_export_v1")
_PIXELS = (*_CORNERS, *_CENTRES)
_IDENTITY = (*_PIXELS, "rt_detr_export_v1")
_SOFTMAX = ("detr_v1", "ssd300", "torchvision_lite320")


class Contradiction(Exception):
    """Its text is a part of the firmware's."""


class Anchor(NamedTuple):
    values: Array  # of its box
    scores: Array  # with any objectness
    cell: Array
    level: Level
    is_alone: bool  # in its cell


class Anchors:
    """All of a job's, in order."""

    def __init__(self, levels: list[Level], decoded: list[Decoded]) -> None:
        self._parts = list(zip(levels, decoded, strict=True))
        *self.firsts, self.count = np.cumsum([0, *(one.raw[..., 0].size for one in decoded)])

    def __getitem__(self, number: int) -> Anchor:
        index = np.searchsorted(self.firsts, number, "right") - 1
        level, one = self._parts[index]
        at = np.unravel_index(number - self.firsts[index], one.raw.shape[:3])
        objectness = [] if one.objectness is None else [one.objectness[at]]
        scores = np.append(one.scores[at], floats(objectness))
        return Anchor(one.raw[at], scores, floats([at[1], at[0]]), level, one.raw.shape[2] == 1)

    def spread(self) -> list[Anchor]:
        return [self[(self.count - 1) * n // 15] for n in range(16 if self.count >= 16 else 0)]


def _within(values: Array, least: ArrayLike, most: ArrayLike) -> bool:
    return bool(((values >= least) & (values <= most)).all())


def _content(arrays: Sequence[Array], is_softmax: bool = False) -> str:
    values = np.concatenate([np.empty(0, F), *(array.ravel() for array in arrays)])
    values = values[np.isfinite(values)]
    if not _within(values, LEAST, MOST):
        return "logits"
    if len(values) >= 8:
        return "probabilities" if values.any() else "zeros"
    is_softmaxed = is_softmax and all(
        array.shape[-1] > 1 and _within(array.cumsum(-1)[..., -1], F(0.95), MOST)
        for array in arrays
    )
    return "probabilities" if is_softmaxed else "few"


def activation_of(op: Parameters, decoded: list[Decoded], anchors: Anchors) -> str:
    family = op.ssd_recipe or op.profile
    usual = "identity" if family in _IDENTITY else "softmax" if family in _SOFTMAX else "sigmoid"
    scoring = (h for h in op.heads or () if h.role in ("scores", "objectness", "predictions"))
    if any(head.zero_point == -128 and 255 * head.scale <= 1.05 for head in scoring):
        usual = "identity"
    activation = op.score_activation or usual
    _check_zero_points(op, decoded)
    if activation == "identity":
        return activation
    scores = _content([one.scores for one in decoded], activation == "softmax")
    contents = scores, _content([one.objectness for one in decoded if one.objectness is not None])
    if "probabilities" in contents and "logits" in contents:
        raise Contradiction("only one holds logits")
    if "probabilities" in contents and op.score_activation:
        raise Contradiction("need score_activation identity")
    if scores == "logits" and activation == "sigmoid" and op.detection_threshold:
        _check_background(op, anchors, decoded[0].scores.shape[-1])
    is_probable = "probabilities" in contents or (scores == "zeros" and "logits" not in contents)
    return "identity" if is_probable and not op.score_activation else activation


def _check_zero_points(op: Parameters, decoded: list[Decoded]) -> None:
    for head in op.heads or ():
        is_narrow = (
            head.role in ("scores", "predictions") and head.scale and 255 * F(head.scale) <= MOST
        )
        if is_narrow and decoded[head.level].scores[0, 0, 0].min() < LEAST:
            raise Contradiction("check zero_point")


def _has_box(op: Parameters, anchor: Anchor) -> bool:
    is_sized = op.profile in (*_PIXELS, *_FRACTIONS, "yolo26_v1", "yolov6_v1", "centernet_v1")
    return not is_sized or bool(anchor.values[np.isfinite(anchor.values)].any())


def _check_background(op: Parameters, anchors: Anchors, count: int) -> None:
    bests = floats([anchor.scores[:count].max() for anchor in anchors.spread()])
    lowest = bests[np.isfinite(bests)].min(initial=np.inf)
    has_box = np.array([_has_box(op, anchor) for anchor in anchors.spread()], bool)
    is_flat = (has_box & np.isfinite(bests) & (bests - lowest <= F(0.05))).sum() >= 12
    least = F(op.detection_threshold).item() * (1 - 1e-4)
    has_objectness = len(anchors[0].scores) > count
    if (
        is_flat
        and not has_objectness
        and max(F(np.log(least / (1 - least))), -MOST) <= lowest <= MOST
    ):
        raise Contradiction("the background passes")


def check_probabilities(anchors: list[Anchor]) -> None:
    for anchor in anchors:
        if not _within(anchor.scores[np.isfinite(anchor.scores)], -MOST, MOST):
            raise Contradiction("need score_activation sigmoid")


def check_labels(op: Parameters, classes: Array) -> None:
    if not np.isin(classes, np.arange(op.num_classes)).all():
        raise Contradiction("must be a whole number")


def _inversion(op: Parameters) -> str:
    return "centres and sizes need" if op.profile == "decoded_v1" else "corners in the order"


def _touches(anchor: Anchor, as_corners: bool) -> bool:
    a, b = anchor.values[:2], anchor.values[2:]
    low, high = (a, b) if as_corners else (a - b * F(0.5), a + b * F(0.5))
    start, end = (cell * anchor.level.stride for cell in (anchor.cell, anchor.cell + 1))
    return bool(((low < high) & (low <= end) & (high >= start)).all())


def _is_inverted(anchor: Anchor) -> bool:
    return bool((anchor.values[2:] < anchor.values[:2]).any())


def _sign(op: Parameters, activation: str, anchor: Anchor) -> tuple[str, bool] | None:
    """The advice, and whether one such box is enough."""
    values, level, are_corners = anchor.values, anchor.level, op.profile in _CORNERS
    if op.profile in _FRACTIONS:
        fits = _within(values[:2], -2, 2) and _within(values[2:], LEAST, 2)
        return None if fits else ("box values in 0..1", True)
    if op.profile in _PIXELS:
        is_level = anchor.is_alone and level.grid.min() >= 10
        if are_corners and _is_inverted(anchor):
            return _inversion(op), is_level and _touches(anchor, False)
        if is_level and (anchor.cell * level.stride > 64).any() and _within(values, -20, 20):
            return "distances in cells", True
        low = values[:2] - values[2:] * F(0 if are_corners else 0.5)
        return ("far off", False) if (low > level.model_size).any() else None
    overhangs = (values[:2] > anchor.cell + 16).any() and len(set(values)) > 1
    if overhangs and (_touches(anchor, False) or _touches(anchor, True)):
        return "boxes in pixels", True
    if op.profile in ("yolov5_v1", "yolov7_v1") and activation == "identity":
        return None if _within(values, LEAST, MOST) else ("box values in 0..1", True)
    if (
        op.profile == "centernet_v1"
        and abs(values[:2]).max() > 2
        and _within(values[2:], LEAST, MOST)
    ):
        return "swapped", True
    is_far = values.max() > level.grid.max() + 16 or values.max() <= -2
    is_long = values.min() >= 16 and len(set(values)) > 1
    if is_far and is_long and op.profile in ("yolo26_v1", "yolov6_v1"):
        return "boxes in pixels", True
    if is_far and op.profile in ("yolo26_v1", "yolov6_v1", "centernet_v1"):
        return "far off", False
    return None


def _informative(anchors: list[Anchor]) -> list[Anchor]:
    return [one for one in anchors if np.isfinite(one.values).all() and one.values.any()]


def _are_softmaxed(bins: Array) -> bool:
    totals = bins.reshape(4, 16).cumsum(1)[:, -1]
    return _within(bins, 0, MOST) and _within(totals, F(0.95), MOST)


def check_boxes(op: Parameters, activation: str, best: list[Anchor], spread: list[Anchor]) -> None:
    """`best` has the first eight candidates."""
    if op.profile == "yolo_dfl_v1":
        if best and all(_are_softmaxed(anchor.values) for anchor in best):
            raise Contradiction("before softmax")
        return
    best, spread = _informative(best), _informative(spread)
    if not best:
        return
    are_corners, width = op.profile in _CORNERS, op.model_input_size[0]
    if op.profile in _PIXELS and width > 4:
        values = np.stack([anchor.values for anchor in best + spread])
        if _within(values, -2, 2) and (values[:, 2:] - values[:, :2] * are_corners < 1).any():
            is_rows = op.profile == "end_to_end_v1"
            raise Contradiction(
                "rt_detr_export_v1" if is_rows else "multiplied by model_input_size"
            )

    signs = list(filter(None, (_sign(op, activation, anchor) for anchor in best)))
    telling = [advice for advice, is_telling in signs if is_telling]
    leaves_nothing = len(signs) == len(best) and signs[0][0] == "centres and sizes need"
    if 2 * len(signs) >= len(best) and (telling or leaves_nothing or len(signs) >= 3):
        raise Contradiction(telling[0] if telling else signs[0][0])

    inverted = sum(map(_is_inverted, spread))
    if are_corners and inverted >= 12:
        raise Contradiction(_inversion(op))
    if op.profile in (*_CENTRES, *_FRACTIONS) and len(spread) == 16:
        edge = 0.75 * (1 if op.profile in _FRACTIONS else width)
        if not inverted and any(
            one.values[0] > edge and len(set(one.values)) > 1 for one in spread
        ):
            raise Contradiction("corners need")
