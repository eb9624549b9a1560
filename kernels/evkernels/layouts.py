"""How a tensor's elements are arranged in memory."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.values import Value


class Channels(StrEnum):
    """Whether a pixel in a tile has only its own channels, or is padded to a multiple of 16."""

    COMPACT = "compact"
    PAD_TO_16 = "pad_to_16"


@dataclass(frozen=True, slots=True)
class Contiguous(Value):
    """Row-major order with no gaps, as in a C-contiguous NumPy array."""


@dataclass(frozen=True, slots=True)
class Strided(Value):
    """A step in bytes for each axis, as for a frame whose rows are padded.

    Args:
        byte_strides: One for each axis. Each is a non-negative multiple of the element's size.
    """

    byte_strides: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Planar(Value):
    """An image of logical shape `[..., H, W, C]`, stored as `[..., C, H, W]`."""


@dataclass(frozen=True, slots=True)
class MlaTiled(Value):
    """The tiles that SiMa.ai's Machine Learning Accelerator (MLA) reads and writes.

    Args:
        tile: A tile's size in elements: `(C,)`, `(W, C)`, `(H, W, C)` or `(D, H, W, C)`.
        channels: `"compact"` stores only a pixel's own channels. `"pad_to_16"` pads each pixel to
            a multiple of 16 channels.
        axes: The tensor's axis for each entry of `tile`. By default they are the last axes.
    """

    tile: tuple[int, ...]
    channels: Channels | str = Channels.COMPACT
    axes: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True)
class MlaCBlocked(Value):
    """The MLA's tiles, each stored in blocks of 16 channels. No operation writes this layout.

    Args:
        tile: A tile's size in elements, `(H, W, C)`.
    """

    tile: tuple[int, int, int]


MlaLayout = MlaTiled | MlaCBlocked
Layout = Contiguous | Strided | Planar | MlaLayout
