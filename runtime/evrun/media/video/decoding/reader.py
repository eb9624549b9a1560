"""What a feed needs of a connection or a file."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, Protocol

from evrun.media.frame import Planes
from evrun.media.video.stats import Loss
from evrun.ops import ColorMatrix, InputFormat


class Picture(NamedTuple):
    planes: Planes
    format: InputFormat
    color_matrix: ColorMatrix
    pixel_aspect: Fraction
    assumption: str | None  # about its colours, for the log
    pts: float | None
    arrived: float
    is_damaged: bool = False


class Reader(Protocol):
    total_frames: int | None

    def pictures(self) -> Iterator[Picture | Loss]:
        """One item for each frame. Its errors are evrun's own, and hold no password."""

    def interrupt(self) -> None:
        """From any thread: `pictures` stops waiting for the source."""

    def close(self) -> None: ...
