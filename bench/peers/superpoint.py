"""SuperPoint against NumPy and OpenCV, which threshold early and touch only the cells they need."""

from functools import partial
from typing import Any

import cv2
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from evkernels.catalogue import Case
from reference import Array
from reference.superpoint import THRESHOLDS

_ROWS, _COLUMNS, _DEPTH = 60, 80, 256
_HEIGHT, _WIDTH = 8 * _ROWS, 8 * _COLUMNS
_CAPACITY, _RADIUS, _BORDER = 600, 4, 4
_WINDOW = np.ones((2 * _RADIUS + 1,) * 2, np.uint8)


def comparisons(case: Case) -> list[Comparison]:
    return [Comparison(_checked_decoder, required=3, goal=8, tolerance=None)]


def _checked_decoder(job: HostJob) -> Recipes:
    points, scores, descriptors, (count,) = job.expected_arrays
    peer = partial(_decode, job.op, *job.arrays)
    their_points, their_scores, their_descriptors = peer()
    # The peer rounds differently, and breaks ties as it likes.
    ours, theirs = np.nonzero((points[:count, None] == their_points).all(axis=-1))
    assert len(ours) > 0.9 * max(count, len(their_points))
    np.testing.assert_allclose(their_scores[theirs], scores[ours], rtol=1e-5)
    np.testing.assert_allclose(their_descriptors[theirs], descriptors[ours], atol=1e-4)
    return {"NumPy + OpenCV": peer}


def _powers(op: Any, logits: Array, epsilon: float) -> tuple[Array, Array]:
    """Of the pixels, and each cell's total. These logits are small, so no maximum is taken off."""
    if logits.dtype == np.int8:
        head = op.heads[0]
        table = np.exp((np.arange(256).astype(np.int8) - np.float32(head.zero_point)) * head.scale)
        powers = cv2.LUT(logits.view(np.uint8).reshape(-1, 65), table)
    else:
        powers = np.exp(logits.reshape(-1, 65))
    return powers[:, :64], (powers @ np.ones(65, np.float32) + epsilon)[:, None]


def _pooled(op: Any, logits: Array, threshold: float) -> tuple[Array, Array]:
    powers, totals = _powers(op, logits, 0)
    # A row of a cell moves as one element.
    rows = (powers * (1 / totals)).view("V32").reshape(_ROWS, _COLUMNS, 8).swapaxes(1, 2)
    heat = np.ascontiguousarray(rows).view(np.float32).reshape(_HEIGHT, _WIDTH)
    live = heat > threshold
    kept = live & (heat == cv2.dilate(heat, _WINDOW))
    for _ in range(2):
        live &= ~cv2.dilate(kept.view(np.uint8), _WINDOW).view(bool)
        rest = heat * live
        kept |= live & (rest == cv2.dilate(rest, _WINDOW))
    places = np.flatnonzero(kept)
    y, x = np.divmod(places, _WIDTH)
    places = places[_is_inside(x, y)]
    scores = heat.ravel()[places]
    best = np.argsort(-scores, kind="stable")[:_CAPACITY]
    return places[best], scores[best]


def _greedy(op: Any, logits: Array, threshold: float) -> tuple[Array, Array]:
    """Faster than cv2.dnn.NMSBoxes, which compares each candidate with every point so far."""
    powers, totals = _powers(op, logits, 1e-5)
    cells, channels = np.divmod(np.flatnonzero(powers >= threshold * totals), 64)
    scores = powers[cells, channels] / totals[cells, 0]
    order = np.argsort(-scores)
    y, x = (cells // _COLUMNS * 8 + channels // 8), (cells % _COLUMNS * 8 + channels % 8)
    side = len(_WINDOW)
    covered, kept = np.zeros((_HEIGHT + side, _WIDTH + side), bool), []
    centres = memoryview(covered[_RADIUS:, _RADIUS:])  # type: ignore[arg-type]
    inside = _is_inside(x, y)
    for index, row, column in zip(
        order.tolist(), y[order].tolist(), x[order].tolist(), strict=True
    ):
        if not centres[row, column]:
            covered[row : row + side, column : column + side] = True
            if inside[index]:
                kept.append(index)
                if len(kept) == _CAPACITY:
                    break
    best = np.array(kept)
    return y[best] * _WIDTH + x[best], scores[best]


def _is_inside(x: Array, y: Array) -> Array:
    return (np.minimum(x, y) >= _BORDER) & (x < _WIDTH - _BORDER) & (y < _HEIGHT - _BORDER)


def _decode(op: Any, logits: Array, coarse: Array) -> tuple[Array, Array, Array]:
    is_pooled = op.profile == "lightglue_v1"
    places, scores = (_pooled if is_pooled else _greedy)(op, logits, THRESHOLDS[op.profile])
    points = np.stack(np.divmod(places, _WIDTH)[::-1], axis=1).astype(np.float32)
    grid = np.array([_COLUMNS, _ROWS], np.float32)
    at = (points - 3.5) * ((grid - 1) / (8 * grid - 4.5)) if is_pooled else points / 8 - 0.5
    first = at.astype(np.intp)  # the border keeps every tap inside
    u, v = (at - np.floor(at)).T
    cells = (first[:, 1] * _COLUMNS + first[:, 0])[:, None] + [0, 1, _COLUMNS, _COLUMNS + 1]
    taps = coarse.reshape(-1, _DEPTH).take(cells, 0, mode="clip").astype(np.float32, copy=False)
    weights = np.stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v], axis=1)
    weights /= np.sqrt(np.einsum("ktd,ktd->kt", taps, taps))  # an int8 head's scale cancels
    blend = (weights[:, None] @ taps)[:, 0]
    blend *= 1 / np.sqrt(np.einsum("kd,kd->k", blend, blend))[:, None]
    return points, scores, blend
