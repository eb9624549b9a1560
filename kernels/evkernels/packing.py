"""Moves between logical values and physical bytes, for every layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.spec import TensorSpec
from evkernels.tiles import MLA_ALIGNMENT, Tiling, tiling

Bytes = NDArray[np.uint8]


def is_viewable(spec: TensorSpec) -> bool:
    """Whether `unpack` can give the values without a copy."""
    return not isinstance(spec.layout, MlaTiled | MlaCBlocked)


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
    if isinstance(spec.layout, MlaTiled | MlaCBlocked):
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
    """Pairs of views of the same bytes, each as [image, D, H, W, byte of element, C]."""
    if not spec.nbytes:
        return
    itemsize = spec.dtype.itemsize
    logical = volumes.view(np.uint8).reshape(*volumes.shape, itemsize).swapaxes(-1, -2)
    images = storage[: spec.nbytes].reshape(tiles.images, -1)
    position = 0
    for depth, row, column, channel in tiles.tiles():
        tile = logical[:, depth, row, column, :, channel]
        channels = tile.shape[-1]
        # A channel-blocked tile is a run of tiles that are 16 channels wide.
        step = MLA_ALIGNMENT if isinstance(spec.layout, MlaCBlocked) else channels
        for first in range(0, channels, step):
            block = tile[..., first : first + step]
            *pixels, _, used = block.shape[1:]
            shape = (*block.shape[1:-1], tiles.stored_channels(used))
            stored = images[:, position : position + int(np.prod(shape))].reshape(-1, *shape)
            yield block, stored[..., :used]
            position += tiles.tile_bytes((*pixels, used), itemsize)
