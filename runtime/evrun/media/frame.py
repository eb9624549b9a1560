"""One picture from a camera or a recording."""

import time
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from evrun.client.transfer.planes import register_plane
from evrun.ops import ColorMatrix, InputFormat

Planes = tuple[NDArray[np.uint8], ...]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Frame:
    """One picture from a camera or a recording. Its pixels stay valid while you refer to them.

    Each client sends its planes to the daemon once, however many calls use them.

    Attributes:
        id: Counts the source's frames from 0. A gap is a frame that was dropped or failed.
        source: The name of its source.
        pts: Seconds on the stream's own clock, or `None` if it has none. A camera's clock starts
            again when it reconnects.
        planes: Preproc's inputs for `format`. Each is upright, read-only and `[H, W, C]`.
        format: How `planes` hold the pixels, such as `i420` or `rgb`.
        color_matrix: How its YUV becomes RGB: by the stream's tags, or the source's `color_matrix`.
        pixel_aspect: A pixel's width over its height.
        discontinuity: Whether the connection was lost, or a frame could not be decoded, since the
            last frame that you got. Reset any tracker when it is set.
        is_damaged: Whether some pixels may be wrong, because the decoder concealed damage or
            predicted them from a frame that was lost.
        arrived: When its data was read, by `time.monotonic()`.
    """

    id: int
    source: str
    pts: float | None
    planes: Planes = field(repr=False)
    format: InputFormat
    color_matrix: ColorMatrix
    pixel_aspect: Fraction = Fraction(1)
    discontinuity: bool = False
    is_damaged: bool = False
    arrived: float = field(default_factory=time.monotonic, repr=False)

    def __post_init__(self) -> None:
        for plane in self.planes:
            register_plane(plane)

    @property
    def size(self) -> tuple[int, int]:
        """Its (width, height) in stored pixels, which may change at any frame."""
        height, width, _ = self.planes[0].shape
        return width, height

    @property
    def age(self) -> float:
        """Seconds since it arrived. The camera's and the network's delay are not in it."""
        return time.monotonic() - self.arrived
