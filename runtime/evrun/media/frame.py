"""One picture from a camera or a recording."""

import time
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from evrun.ops import ColorMatrix, InputFormat

Planes = tuple[NDArray[np.uint8], ...]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Frame:
    """It owns its pixels, for as long as anything refers to them."""

    id: int
    """Counts its source's frames from 0, those that were dropped included."""
    source: str
    pts: float | None
    """Seconds on the stream's own clock, which starts again when a camera reconnects."""
    planes: Planes = field(repr=False)
    """Preproc's inputs for `format`: upright, read-only, and each [H, W, C]."""
    format: InputFormat
    color_matrix: ColorMatrix
    pixel_aspect: Fraction = Fraction(1)
    """A pixel's width over its height in `planes`. `size` counts stored pixels."""
    discontinuity: bool = False
    """Whether the connection was lost, or the stream was damaged, since the frame before."""
    is_damaged: bool = False
    """Whether some of its pixels may be wrong: it follows damage, with no key frame between."""
    arrived: float = field(default_factory=time.monotonic, repr=False)
    """When its data was read, by `time.monotonic()`."""

    @property
    def size(self) -> tuple[int, int]:
        height, width, _ = self.planes[0].shape
        return width, height

    @property
    def age(self) -> float:
        """Seconds since it arrived. The camera's and the network's delay are not in it."""
        return time.monotonic() - self.arrived
