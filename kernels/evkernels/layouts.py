"""How a tensor's elements are arranged in memory."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.values import Value


class Channels(StrEnum):
    COMPACT = "compact"
    PAD_TO_16 = "pad_to_16"


@dataclass(frozen=True, slots=True)
class Contiguous(Value):
    """Row-major, with no gaps."""


@dataclass(frozen=True, slots=True)
class Strided(Value):
    """One step in bytes for each axis. Nothing after the last element is needed."""

    byte_strides: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Planar(Value):
    """Logical [..., H, W, C] stored as [..., C, H, W]."""


@dataclass(frozen=True, slots=True)
class MlaTiled(Value):
    """The MLA's tiles. `tile` gives the extents of C; W, C; H, W, C; or D, H, W, C.

    Those roles fall on the trailing axes, unless `axes` names an axis for each extent.
    """

    tile: tuple[int, ...]
    channels: Channels | str = Channels.COMPACT
    axes: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True)
class MlaCBlocked(Value):
    """The MLA's H, W, C tiles, each stored as blocks of 16 channels."""

    tile: tuple[int, int, int]


Layout = Contiguous | Strided | Planar | MlaTiled | MlaCBlocked
