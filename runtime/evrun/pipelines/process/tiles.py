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
_IN_LINE = 0.7  # the same for the width or the height of two pieces of one object


def tiles_of(size: Size, counts: tuple[int, int]) -> list[Rect]:
    """None of them is the whole frame."""
    (xs, width), (ys, height) = map(_starts, size, counts)
    tiles = [Rect(x, y, width, height) for y in ys for x in xs]
    return tiles if len(tiles) > 1 else []


def _starts(side: int, count: int) -> tuple[list[int], int]:
    length = math.ceil(side / (1 + (count - 1) * (1 - _OVERLAP)))
    return sorted({round(start) for start in np.linspace(0, side - length, count)}), length


def are_cut(xyxy: NDArray[Any], tile: Rect, size: Size) -> NDArray[np.bool_]:
    """Whether each box reaches an edge of its tile that is not also the frame's."""
    edges = np.array([tile.x, tile.y, tile.x + tile.width, tile.y + tile.height])
    near = np.maximum(np.tile([tile.width, tile.height], 2) * _NEAR_EDGE, 1)
    reaches = (xyxy - edges) * (1, 1, -1, -1) <= near
    return np.asarray((reaches & (edges != (0, 0, *size))).any(axis=1))


def objects_in(
    xyxy: NDArray[Any], classes: NDArray[Any], views: NDArray[Any], is_cut: NDArray[np.bool_]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """For each object, the boxes that show it, and those of them that make up its outline.

    The boxes come best first. `views` says which tile each is from. The model has already told
    apart the boxes of one tile, so an object takes at most one from each.
    """
    objects, is_free = [], np.ones(len(xyxy), bool)
    for first in np.argsort(is_cut, kind="stable"):
        if not is_free[first]:
            continue
        members, box, is_free[first] = [first], xyxy[first], False
        may_join = is_free & (classes == classes[first]) & (views != views[first])
        while (fits := may_join & _are_same(box, is_cut[first], xyxy, is_cut)).any():
            members.append(joined := fits.argmax())
            is_free[joined] = False
            may_join &= views != views[joined]
            if is_cut[first]:  # no tile saw it whole, so its pieces add up
                box = outline_of(xyxy[members])
        objects.append((np.array(members), np.array(members if is_cut[first] else [first])))
    return objects


def outline_of(xyxy: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])


def _are_same(
    box: NDArray[Any], is_piece: bool, others: NDArray[Any], are_pieces: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0)
    own, theirs = box[2:] - box[:2], others[:, 2:] - others[:, :2]
    both, area, areas = shared.prod(axis=1), own.prod(), theirs.prod(axis=1)
    if is_piece:
        are_in_line = (shared > _IN_LINE * (own + theirs - shared)).any(axis=1)
        return np.asarray((both > _SAME * np.minimum(area, areas)) | (are_in_line & (both > 0)))
    return np.asarray(both > _SAME * np.where(are_pieces, areas, area + areas - both))
