"""The MLA layouts, as a scatter of every byte to its computed offset.

Values are arrays of 1-byte elements, or of uint16 BF16 bit patterns.
"""

from collections.abc import Callable, Sequence

import numpy as np

from reference import Array


def mla_tiled_bytes(
    values: Array, tile: Sequence[int], channels: str, axes: Sequence[int] | None = None
) -> bytes:
    """MlaTiled storage. `tile` is the tail of (D, H, W, C); `axes` names one axis per number."""
    planes = _byte_planes(values, tile, axes)
    e = len(planes)
    lanes = {"compact": lambda tc: tc, "pad_to_16": _up16}[channels]
    grid = _TileGrid(planes[0].shape[1:], tile, lambda pixels, tc: _up16(pixels * lanes(tc) * e))
    s = lanes(grid.tc)
    low = grid.base + grid.p * s * e + grid.c
    return _scatter(planes, low, s, grid.nbytes)


def mla_cblocked_bytes(values: Array, tile: Sequence[int]) -> bytes:
    """MlaCBlocked storage for an (H, W, C) tile, with zero in the unused lanes."""
    planes = _byte_planes(values, tile, None)
    e = len(planes)
    grid = _TileGrid(planes[0].shape[1:], tile, lambda pixels, tc: pixels * _up16(tc) * e)
    low = grid.base + ((grid.c // 16) * grid.pixels + grid.p) * 16 * e + grid.c % 16
    return _scatter(planes, low, 16, grid.nbytes)


def _up16(n: Array) -> Array:
    return (n + 15) // 16 * 16


def _byte_planes(values: Array, tile: Sequence[int], axes: Sequence[int] | None) -> list[Array]:
    """One uint8 array [outer, D, H, W, C] per byte of the element, low byte first."""
    values = np.asarray(values)
    roles = len(tile)
    if axes is not None:
        values = np.moveaxis(values, axes, range(-roles, 0))
    values = values.reshape((-1,) + (1,) * (4 - roles) + values.shape[-roles:])
    if values.dtype == np.uint16:
        return [(values & 0xFF).astype(np.uint8), (values >> 8).astype(np.uint8)]
    if values.itemsize != 1:
        raise TypeError(f"expected 1-byte elements or uint16 BF16 bits, got {values.dtype}")
    return [values.view(np.uint8)]


class _TileGrid:
    """The terms of the offset formulas, as arrays that broadcast to [D, H, W, C]."""

    def __init__(
        self, shape: Sequence[int], tile: Sequence[int], tile_bytes: Callable[[Array, Array], Array]
    ) -> None:
        tile = (1,) * (4 - len(tile)) + tuple(tile)
        clipped = [np.minimum(t, n - np.arange(0, n, t)) for n, t in zip(shape, tile, strict=True)]

        td, th, tw, tc = np.ix_(*clipped)
        sizes = tile_bytes(td * th * tw, tc).transpose(3, 0, 1, 2)  # stored with C slowest
        bases = (np.cumsum(sizes).reshape(sizes.shape) - sizes).transpose(1, 2, 3, 0)
        self.nbytes = int(sizes.sum())

        position = np.ix_(*(np.arange(n) for n in shape))
        which = tuple(i // t for i, t in zip(position, tile, strict=True))
        d, h, w, self.c = (i % t for i, t in zip(position, tile, strict=True))
        td, th, tw, self.tc = (extents[k] for extents, k in zip(clipped, which, strict=True))
        self.base = bases[which]
        self.pixels = td * th * tw
        self.p = (d * th + h) * tw + w


def _scatter(planes: list[Array], low: Array, byte_step: Array | int, image_bytes: int) -> bytes:
    out = np.zeros((len(planes[0]), image_bytes), np.uint8)
    for b, plane in enumerate(planes):
        out[:, low + b * byte_step] = plane
    return out.tobytes()
