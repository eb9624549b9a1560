"""The parameters of Fast and FastBrief."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class FeatureEncoding(StrEnum):
    """Whether corners come as `"separate"` outputs, or `"packed"` into one."""

    SEPARATE = "separate"
    PACKED = "packed"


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
    """Finds the FAST corners of a gray `image`.

    It gives `points`, `scores` and `count`, or all three packed into `features`.

    Args:
        capacity: K, the most corners for each image, 1 to 65536. Give this, `outputs=` to imply
            it, or both if they agree.
        threshold: A corner's score must exceed this many gray levels. 0 to 255.
        encoding: Which outputs there are.
        grid_columns: With `grid_rows`, divides the image into cells that each keep their best
            corners. 1 to 4096. Without a grid, the first K corners in raster order are kept.
        grid_rows: 1 to 4096. Give both sides of the grid, or neither.
        minimum_distance: The least distance between corners, in pixels, 0 to 2**31 - 1. A value
            above 0 needs a grid, which may be 1 by 1.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class FastBrief(CornerSearch):
    """Fast, with the same parameters and one more output: the corners' BRIEF `descriptors`."""
