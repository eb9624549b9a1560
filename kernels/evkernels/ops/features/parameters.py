"""What a caller chooses."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class FeatureEncoding(StrEnum):
    SEPARATE = "separate"  # points, scores and count
    PACKED = "packed"  # features: the count, then x, y and score for each point


@dataclass(frozen=True, slots=True, kw_only=True)
class CornerSearch(Operation):
    """The parameters that Fast and FastBrief share."""

    capacity: int | None = None  # points for each image; default: what the outputs hold
    threshold: int = 30
    encoding: FeatureEncoding | str = FeatureEncoding.SEPARATE
    grid_columns: int | None = None
    grid_rows: int | None = None
    minimum_distance: int = 0  # needs a grid


@dataclass(frozen=True, slots=True, kw_only=True)
class Fast(CornerSearch):
    """Finds the FAST 9-of-16 corners of `image` uint8 [..., H, W, 1] that no neighbour outscores.

    It gives int32 `points` [..., K, 2], `scores` [..., K] and `count` [..., 1], or packed
    `features` [..., 1 + 3K]: the first K corners in raster order, or the best of each grid cell.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class FastBrief(CornerSearch):
    """As Fast, at least 15 pixels from the edges, and then each point's BRIEF bits.

    `descriptors` is uint8 [..., K, 32] or, packed, int32 [..., K, 8].
    """
