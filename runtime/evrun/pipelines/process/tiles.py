"""Cuts a frame into overlapping tiles, and finds which of their boxes show one object."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.geometry import Rect
from evrun.media.geometry import Size

_OVERLAP = 0.2  # of a tile's side
_NEAR_EDGE = 0.01  # of a tile's side, since models seldom put a box on the very edge
_SAME = 0.5  # the share of their area that two boxes of one object have in common
_EVERYWHERE = (-np.inf, -np.inf, np.inf, np.inf)


def tiles_of(size: Size, counts: tuple[int, int]) -> list[Rect]:
    """None of them is the whole frame."""
    (xs, width), (ys, height) = map(_starts, size, counts)
    tiles = [Rect(x, y, width, height) for y in ys for x in xs]
    return tiles if len(tiles) > 1 else []


def _starts(side: int, count: int) -> tuple[list[int], int]:
    length = math.ceil(side / (1 + (count - 1) * (1 - _OVERLAP)))
    return sorted({round(start) for start in np.linspace(0, side - length, count)}), length


def sights_of(xyxy: NDArray[Any], tile: Rect, size: Size) -> NDArray[np.float64]:
    """The corners of the region in which each box shows all of its object.

    That is its tile if the box is cut, which is when it reaches an edge that is not the frame's.
    """
    edges = np.array([tile.x, tile.y, tile.x + tile.width, tile.y + tile.height])
    near = np.maximum(np.tile([tile.width, tile.height], 2) * _NEAR_EDGE, 1)
    reaches = (xyxy - edges) * (1, 1, -1, -1) <= near
    is_cut = (reaches & (edges != (0, 0, *size))).any(axis=1, keepdims=True)
    return np.where(is_cut, edges, _EVERYWHERE)


def objects_in(
    xyxy: NDArray[Any], classes: NDArray[Any], views: NDArray[Any], sights: NDArray[Any]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """For each object, the boxes that show it, and those of them that make up its outline.

    The boxes come best first. `views` says which tile each is from. The model has already told
    apart the boxes of one tile, so an object takes at most one from each.
    """
    objects, is_free, is_cut = [], np.ones(len(xyxy), bool), np.isfinite(sights[:, 0])
    for first in np.argsort(is_cut, kind="stable"):
        if not is_free[first]:
            continue
        members, pieces, is_free[first] = [first], [first], False
        others = np.flatnonzero(is_free & (classes == classes[first]) & (views != views[first]))
        while len(others):
            box, boxes = outline_of(xyxy[pieces]), xyxy[others]
            both = _area(_within(boxes, box))
            ours = _area(_within(box, sights[others]))
            theirs = _area(_within(boxes, outline_of(sights[pieces])))
            are_same = both > _SAME * (ours + theirs - both)
            # Such as a limb. A box that scores less than the piece may be a false one around it.
            are_parts = is_cut[others] & (others > first) & (both > _SAME * _area(boxes))
            if not (fits := are_same | are_parts).any():
                break
            members.append(joined := others[fits.argmax()])
            is_free[joined] = False
            others = others[views[others] != views[joined]]
            if is_cut[first]:  # no tile saw it whole, so its pieces add up
                pieces.append(joined)
        objects.append((np.array(members), np.array(pieces)))
    return objects


def outline_of(xyxy: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])


def _within(xyxy: NDArray[Any], region: NDArray[Any]) -> NDArray[Any]:
    starts = np.maximum(xyxy[..., :2], region[..., :2])
    return np.concatenate([starts, np.minimum(xyxy[..., 2:], region[..., 2:])], axis=-1)


def _area(xyxy: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((xyxy[..., 2:] - xyxy[..., :2]).clip(0).prod(axis=-1))
