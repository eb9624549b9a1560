"""Known sizes and offsets of the MLA layouts, which judge both the models and the product.

An element's place is its offset, or its low and high bytes' for bfloat16.
"""

from typing import NamedTuple

import numpy as np


class KnownLayout(NamedTuple):
    dtype: str
    shape: tuple
    tile: tuple
    channels: str | None  # none for MlaCBlocked
    nbytes: int
    places: dict
    tile_bases: dict | None = None  # by each tile's first element

    def __str__(self):
        return f"{self.dtype} {self.shape} in {self.tile} {self.channels or 'blocked'}"

    def probes(self):
        """Tensors that are zero but for one element, and where that element's bytes must be."""
        wide = self.dtype == "bfloat16"
        for index, place in (self.places | (self.tile_bases or {})).items():
            offsets = place if isinstance(place, tuple) else (place,)
            values = np.zeros(self.shape, np.uint16 if wide else np.int8)
            values[index] = 0x0201 if len(offsets) == 2 else 1
            storage = np.zeros(self.nbytes, np.uint8)
            storage[list(offsets)] = [1, 2][: len(offsets)]
            yield values, storage.tobytes()


def _clipped(dtype, channels, nbytes, bases, places):
    corners = [(0, 0, 0), (0, 2, 0), (2, 0, 0), (2, 2, 0)]
    probes = [(0, 1, 0), (1, 0, 2), (1, 2, 1), (2, 1, 0), (2, 2, 2)]
    places, bases = dict(zip(probes, places, strict=True)), dict(zip(corners, bases, strict=True))
    return KnownLayout(dtype, (3, 3, 3), (2, 2, 3), channels, nbytes, places, bases)


def _one_blocked_tile(dtype, nbytes, places):
    probes = [(0, 0, 0), (0, 1, 0), (0, 0, 16), (1, 1, 20), (1, 2, 32)]
    places = dict(zip(probes, places, strict=True))
    return KnownLayout(dtype, (2, 3, 33), (2, 3, 33), None, nbytes, places)


TILED = [
    _clipped("int8", "compact", 64, [0, 16, 32, 48], [3, 8, 20, 35, 50]),
    _clipped(
        "bfloat16", "compact", 80, [0, 32, 48, 64], [(6, 9), (14, 17), (39, 42), (54, 57), (66, 69)]
    ),
    _clipped("int8", "pad_to_16", 144, [0, 64, 96, 128], [16, 34, 81, 112, 130]),
    _clipped(
        "bfloat16",
        "pad_to_16",
        288,
        [0, 128, 192, 256],
        [(32, 48), (66, 82), (161, 177), (224, 240), (258, 274)],
    ),
    # Channel tiles change more slowly than depth tiles.
    KnownLayout(
        "int8", (2, 3, 3, 3), (1, 2, 2, 2), "compact", 256, {(1, 0, 0, 0): 64, (0, 0, 0, 2): 128}
    ),
    # The next three sizes are the vendor's.
    KnownLayout("int8", (601, 601), (67, 601), "pad_to_16", 365408, {(0, 0): 0}),
    KnownLayout("int8", (213,), (64,), "pad_to_16", 224, {(0,): 0}),
    KnownLayout("bfloat16", (213,), (213,), "pad_to_16", 448, {(0,): 0}),
    KnownLayout("bfloat16", (213,), (1000,), "pad_to_16", 448, {(0,): 0}),
]
BLOCKED = [
    _one_blocked_tile("int8", 288, [0, 16, 96, 164, 272]),
    _one_blocked_tile("bfloat16", 576, [(0, 16), (32, 48), (192, 208), (324, 340), (544, 560)]),
    # Blocks restart in each tile.
    KnownLayout(
        "int8",
        (2, 3, 33),
        (2, 2, 20),
        None,
        288,
        {(1, 2, 32): 284},
        {(0, 0, 0): 0, (0, 2, 0): 128, (0, 0, 20): 192, (0, 2, 20): 256},
    ),
]
