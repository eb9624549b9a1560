"""SuperPoint, as the manual states it: on whole images, with nothing skipped."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reference import Array
from reference.heads import F, exp, lane_sum, real_values
from reference.transforms import convert, to_float32

THRESHOLDS = {"lightglue_v1": 0.0005, "magicleap_demo_v1": 0.015}


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return points_of_heads(op, inputs, outputs[0].shape[0], outputs[2].dtype)


def points_of_heads(
    op: Any, inputs: Sequence[Array], capacity: int | None = None, dtype: str = "float32"
) -> Sequence[Array]:
    """From heads of any dtype, in the order of `op.heads`, to descriptors of `dtype`."""
    floats = [to_float32(values) for values in inputs]
    logits, coarse = map(real_values, floats)
    if op.heads:
        real = {
            head.role: real_values(values, head.scale, head.zero_point)
            for head, values in zip(op.heads, floats, strict=True)
        }
        logits, coarse = real["logits"], real["descriptors"]
    rules = capacity or op.capacity or 600, op.threshold, op.nms_radius, op.border
    points, scores, unit, count = superpoint(logits, coarse, op.profile, *rules)
    return points, scores, convert(unit, dtype, multiplier=127), count


def superpoint(
    logits: Array,
    coarse: Array,
    profile: str,
    capacity: int = 600,
    threshold: float | None = None,
    nms_radius: int = 4,
    border: int = 4,
) -> tuple[Array, ...]:
    """From float32 [H, W, C] to points, scores, descriptors and count."""
    least = F(THRESHOLDS[profile] if threshold is None else threshold)
    with np.errstate(all="ignore"):
        heat = score_map(logits, profile)
        if profile == "lightglue_v1":
            kept = _pooled(heat, nms_radius) & (heat > least)
        else:
            kept = _greedy(heat, (heat >= least) & (heat > 0), nms_radius)
        y, x = _best_first(heat, kept)
        height, width = heat.shape
        inside = np.min([x, y, width - 1 - x, height - 1 - y], axis=0) >= border
        y, x = y[inside][:capacity], x[inside][:capacity]
        found = np.stack([x, y], axis=1).astype(F), heat[y, x], sample(coarse, x, y, profile)
    unused = capacity - len(x)
    padded = [np.concatenate([one, np.zeros((unused, *one.shape[1:]), F)]) for one in found]
    return *padded, np.array([len(x)], np.int32)


def score_map(logits: Array, profile: str) -> Array:
    top = logits.max(axis=-1, keepdims=True)
    powers = exp(logits - top)
    total = _sum(powers[..., :64]) + powers[..., 64:]
    if profile == "magicleap_demo_v1":
        total = total + F(1e-5) * exp(-top)
    scores = np.where(np.isfinite(top), powers[..., :64] * (F(1) / total), F(0))
    rows, columns, _ = logits.shape
    return scores.reshape(rows, columns, 8, 8).swapaxes(1, 2).reshape(8 * rows, 8 * columns)


def sample(coarse: Array, x: Array, y: Array, profile: str) -> Array:
    usable = np.where(np.isfinite(_sum(coarse * coarse)), coarse, F(0))
    framed = np.pad(usable, ((1, 1), (1, 1), (0, 0)))
    terms = []
    for row, down in _taps(y, coarse.shape[0], profile):
        for column, across in _taps(x, coarse.shape[1], profile):
            cell = framed[row + 1, column + 1]
            terms.append(cell * ((down * across)[:, None] / _length(cell)))
    blend = terms[0] + terms[1] + terms[2] + terms[3]
    return blend * (F(1) / _length(blend))


def _taps(pixels: Array, cells: int, profile: str) -> list[tuple[Array, Array]]:
    if profile == "lightglue_v1":
        position = (pixels.astype(F) - F(3.5)) / F(8 * cells - 4.5) * F(cells - 1)
    else:
        position = pixels.astype(F) / F(8) - F(0.5)
    first = np.floor(position).astype(int)
    fraction = position - first.astype(F)
    return [(first, F(1) - fraction), (first + 1, fraction)]


def _length(vectors: Array) -> Array:
    return np.sqrt(np.maximum(_sum(vectors * vectors), F(1e-24)))


def _sum(values: Array) -> Array:
    return lane_sum(values)[..., None]


def _window_max(image: Array, radius: int) -> Array:
    image = np.pad(image, radius)
    for axis in (0, 1):
        windows = sliding_window_view(image, 2 * radius + 1, axis)
        image = np.maximum.reduce(list(np.moveaxis(windows, -1, 0)))
    return image


def _pooled(heat: Array, radius: int) -> Array:
    kept = np.zeros(heat.shape, bool)
    for _ in range(3):
        free = ~_window_max(kept, radius)
        kept |= free & (heat == _window_max(heat * free, radius))
    return kept


def _greedy(heat: Array, candidates: Array, radius: int) -> Array:
    kept = np.zeros(heat.shape, bool)
    covered = np.pad(kept, radius)
    for y, x in np.transpose(_best_first(heat, candidates)).tolist():
        if not covered[y + radius, x + radius]:
            kept[y, x] = covered[y : y + 2 * radius + 1, x : x + 2 * radius + 1] = True
    return kept


def _best_first(heat: Array, mask: Array) -> tuple[Array, Array]:
    y, x = np.nonzero(mask)
    order = np.argsort(-heat[y, x], kind="stable")
    return y[order], x[order]
