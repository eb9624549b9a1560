"""Moves between logical values and physical bytes, for every layout."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import MlaCBlocked, MlaLayout, MlaTiled, Planar, Strided
from evkernels.spec import TensorSpec
from evkernels.tiles import MLA_ALIGNMENT, Tiling, tiling

Bytes = NDArray[np.uint8]

_D, _H, _W, _C = range(4)


def is_viewable(spec: TensorSpec) -> bool:
    """Whether `unpack` can give the values without a copy."""
    return not isinstance(spec.layout, MlaLayout)


def unpack(spec: TensorSpec, storage: Bytes) -> NDArray[Any]:
    """The logical values: a view of `storage`, or a copy for the MLA layouts."""
    dtype = spec.dtype.numpy
    match spec.layout:
        case Strided(strides) if spec.nbytes:
            return np.ndarray(spec.shape, dtype, storage, strides=strides)
        case Planar():
            *outer, height, width, channels = spec.shape
            return np.moveaxis(
                np.ndarray((*outer, channels, height, width), dtype, storage), -3, -1
            )
        case MlaTiled() | MlaCBlocked():
            tiles = tiling(spec.shape, spec.layout)
            volumes = np.empty((tiles.images, *tiles.volume), dtype)
            for logical, stored in _tile_views(spec, tiles, volumes, storage):
                logical[...] = stored
            ordered = volumes.reshape([spec.shape[axis] for axis in tiles.axis_order])
            return ordered.transpose(np.argsort(tiles.axis_order))
    return np.ndarray(spec.shape, dtype, storage)


def pack(spec: TensorSpec, values: NDArray[Any]) -> Bytes:
    """New storage that holds `values`, with zero in all padding."""
    storage = np.zeros(spec.nbytes, np.uint8)
    if isinstance(spec.layout, MlaLayout):
        tiles = tiling(spec.shape, spec.layout)
        ordered = np.ascontiguousarray(values.transpose(tiles.axis_order))
        volumes = ordered.reshape(tiles.images, *tiles.volume)
        for logical, stored in _tile_views(spec, tiles, volumes, storage):
            stored[...] = logical
    else:
        unpack(spec, storage)[...] = values
    return storage


def _tile_views(
    spec: TensorSpec, tiles: Tiling, volumes: NDArray[Any], storage: Bytes
) -> Iterator[tuple[Bytes, Bytes]]:
    """Pairs of logical and stored views to copy between. Their number does not grow with tiles."""
    if not spec.nbytes:
        return
    cuts = [(role, tiles.tile[role]) for role in (_C, _D, _H, _W)]
    if isinstance(spec.layout, MlaCBlocked):  # its tile is a run of tiles 16 channels wide
        cuts.append((_C, MLA_ALIGNMENT))
    logical = volumes.view(np.uint8).reshape(*volumes.shape, spec.dtype.itemsize)
    stored = storage[: spec.nbytes].reshape(tiles.images, -1)
    yield from _cut(replace(tiles, images=1), cuts, logical, stored)


def _cut(
    tiles: Tiling, cuts: Sequence[tuple[int, int]], logical: Bytes, stored: Bytes
) -> Iterator[tuple[Bytes, Bytes]]:
    """`logical` is [..., D, H, W, C, byte of element], and `stored` is [..., byte of volume].

    Each cut gives both one more outer axis: once for its whole tiles, and once for a clipped one.
    """
    *outer, depth, height, width, channels, itemsize = logical.shape
    if not cuts:
        shape = (depth, height, width, itemsize, tiles.stored_channels(channels))
        pixels = stored[..., : math.prod(shape)].reshape(*outer, *shape)
        yield logical.swapaxes(-1, -2), pixels[..., :channels]
        return
    (role, tile), *later = cuts
    volume, axis = [depth, height, width, channels], len(outer) + role
    whole, clipped = divmod(volume[role], tile)
    parts = np.split(logical, [whole * tile], axis)
    for part, count, extent in zip(parts, (whole, 1), (tile, clipped), strict=True):
        if part.size:
            volume[role] = extent
            size = replace(tiles, volume=tuple(volume)).nbytes(itemsize)
            run, stored = stored[..., : count * size], stored[..., count * size :]
            split = part.reshape(*part.shape[:axis], count, extent, *part.shape[axis + 1 :])
            yield from _cut(
                tiles, later, np.moveaxis(split, axis, len(outer)), run.reshape(*outer, count, size)
            )
