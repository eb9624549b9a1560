"""The geometry of the two MLA layouts."""

import itertools
import math
from dataclasses import dataclass

from evkernels.errors import InvalidRequest, shown
from evkernels.layouts import Channels, MlaCBlocked, MlaLayout, MlaTiled

MLA_ALIGNMENT = 16

Extents = tuple[int, ...]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True, slots=True)
class Tiling:
    """A tensor seen as `images` volumes of D, H, W, C, cut into tiles."""

    axis_order: tuple[int, ...]  # the outer axes, then those that serve as D, H, W and C
    images: int
    volume: Extents
    tile: Extents
    pads_channels: bool

    def stored_channels(self, channels: int) -> int:
        return round_up(channels, MLA_ALIGNMENT) if self.pads_channels else channels

    def tile_bytes(self, extents: Extents, itemsize: int) -> int:
        pixels = math.prod(extents[:3])
        return round_up(pixels * self.stored_channels(extents[3]) * itemsize, MLA_ALIGNMENT)

    def nbytes(self, itemsize: int) -> int:
        # Each axis has whole tiles and at most one clipped tile, so no tile need be visited.
        kinds = [
            ((tile, extent // tile), (extent % tile, 1))
            for extent, tile in zip(self.volume, self.tile, strict=True)
        ]
        image_bytes = 0
        for kind in itertools.product(*kinds):
            extents, counts = zip(*kind, strict=True)
            image_bytes += math.prod(counts) * self.tile_bytes(extents, itemsize)
        return self.images * image_bytes


def tiling(shape: Extents, layout: MlaLayout) -> Tiling:
    rank, tile = len(shape), layout.tile
    if not 1 <= len(tile) <= min(4, rank) or min(tile) < 1:
        raise InvalidRequest(
            "layout.tile",
            f"needs 1 to 4 positive extents and no more than the shape's {rank} axes, "
            f"got {shown(tile)}",
        )
    roles = tuple(range(rank - len(tile), rank))
    if isinstance(layout, MlaTiled) and layout.axes is not None:
        roles = layout.axes
        if not len(tile) == len(roles) == len(set(roles) & set(range(rank))):
            raise InvalidRequest(
                "layout.axes",
                f"needs a different axis in 0..{rank - 1} for each of the tile's {len(tile)} "
                f"extents, got {shown(roles)}",
            )
    outer = tuple(axis for axis in range(rank) if axis not in roles)
    absent = (1,) * (4 - len(tile))
    return Tiling(
        axis_order=outer + roles,
        images=math.prod(shape[axis] for axis in outer),
        volume=absent + tuple(shape[axis] for axis in roles),
        tile=absent + tile,
        pads_channels=isinstance(layout, MlaCBlocked) or layout.channels == Channels.PAD_TO_16,
    )
