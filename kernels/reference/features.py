"""FAST's scores, suppression and selection, and BRIEF, as the manual states them."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array

# Clockwise from the top, as (dx, dy).
RING = [(0, -3), (1, -3), (2, -2), (3, -1), (3, 0), (3, 1), (2, 2), (1, 3)]
RING += [(-dx, -dy) for dx, dy in RING]


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return features(inputs[0], describes=type(op).__name__ == "FastBrief", **dataclasses.asdict(op))


def scores_of(image: Array) -> Array:
    """Every pixel's score, for an image of [H, W]. It is 0 where no ring fits."""
    height, width = image.shape
    levels = image.astype(np.int16)

    def moved(dx: int, dy: int) -> Array:
        return levels[3 + dy : height - 3 + dy, 3 + dx : width - 3 + dx]

    differences = np.stack([moved(*offset) - moved(0, 0) for offset in RING + RING[:8]])
    scores = np.zeros_like(differences[0])
    for start in range(16):
        arc = differences[start : start + 9]
        scores = np.maximum(scores, np.maximum(arc.min(0), -arc.max(0)))
    return np.pad(scores, 3)


def corners(image: Array, threshold: int, border: int = 3) -> Array:
    """Rows of x, y and score, in raster order, for an image of [H, W]."""
    scores = scores_of(image)
    ys, xs = np.nonzero(scores[border:-border, border:-border] > threshold)
    ys, xs = ys + border, xs + border
    beaten = [scores[ys + dy - 1, xs + dx - 1] > scores[ys, xs] for dy, dx in np.ndindex(3, 3)]
    return np.stack([xs, ys, scores[ys, xs]], 1)[~np.any(beaten, 0)]


def without_ties(image: Array, found: Array) -> Array:
    """The corners that OpenCV keeps too: those that no neighbour equals."""
    scores, (xs, ys, own) = scores_of(image), found.T
    return found[sum(scores[ys + dy - 1, xs + dx - 1] == own for dy, dx in np.ndindex(3, 3)) == 1]


def best_of_cells(
    found: Array, shape: tuple[int, ...], capacity: int, columns: int, rows: int
) -> Array:
    height, width = shape
    quota, richer = divmod(capacity, columns * rows)
    taken, winners = collections.Counter[int](), []
    for x, y, score in found[np.lexsort((found[:, 0], found[:, 1], -found[:, 2]))].tolist():
        cell = y * rows // height * columns + x * columns // width
        taken[cell] += 1
        if taken[cell] <= quota + (cell < richer):
            winners.append((x, y, score))
    return np.array(winners, int).reshape(-1, 3)


def spaced(winners: Array, shape: tuple[int, ...], distance: int) -> Array:
    """Each point that is kept blocks a disc of pixels."""
    blocked, kept = np.zeros(shape, bool), []
    for index, (x, y, _) in enumerate(winners.tolist()):
        if not blocked[y, x]:
            kept.append(index)
            top, left = max(y - distance, 0), max(x - distance, 0)
            window = blocked[top : y + distance, left : x + distance]
            dy, dx = np.arange(window.shape[0]) + top - y, np.arange(window.shape[1]) + left - x
            window |= dy[:, None] ** 2 + dx**2 < distance**2
    return winners[kept]


@functools.cache
def brief_pairs() -> Array:
    """ax, ay, bx and by, each for the 256 bits."""
    state, draws = 0x9E3779B9, []
    for _ in range(4 * 256):
        state ^= state << 13 & 0xFFFFFFFF
        state ^= state >> 17
        state ^= state << 5 & 0xFFFFFFFF
        draws.append(state % 31 - 15)
    return np.array(draws).reshape(256, 4).T


def brief(image: Array, points: Array) -> Array:
    """uint8 [N, 32] for rows that start with x and y."""
    ax, ay, bx, by = brief_pairs()
    x, y = points[:, :1], points[:, 1:2]
    return np.packbits(image[y + ay, x + ax] < image[y + by, x + bx], 1, bitorder="little")


def features(
    images: Array,
    capacity: int,
    describes: bool = False,
    threshold: int = 30,
    encoding: str = "separate",
    grid_columns: int | None = None,
    grid_rows: int | None = None,
    minimum_distance: int = 0,
) -> list[Array]:
    """The outputs, in order, for images of [..., H, W, 1]."""
    outer, shape = images.shape[:-3], images.shape[-3:-1]
    triples, counts = np.zeros((*outer, capacity, 3), "<i4"), np.zeros((*outer, 1), "<i4")
    bits = np.zeros((*outer, capacity, 32), np.uint8)
    for index in np.ndindex(outer):
        image = images[index][..., 0]
        found = corners(image, threshold, 15 if describes else 3)
        if grid_columns and grid_rows:
            found = best_of_cells(found, shape, capacity, grid_columns, grid_rows)
        if minimum_distance:
            found = spaced(found, shape, minimum_distance)
        found = found[:capacity]
        counts[index], triples[index][: len(found)] = len(found), found
        if describes:
            bits[index][: len(found)] = brief(image, found)
    if encoding == "packed":
        outputs = [np.concatenate([counts, triples.reshape(*outer, -1)], -1)]
        bits = bits.view("<i4")
    else:
        outputs = [triples[..., :2], triples[..., 2], counts]
    return [*outputs, bits] if describes else outputs
