"""What a decoder makes of an image file, and how large that may be."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

MAX_PIXELS = 16384 * 16384


class Raster(NamedTuple):
    size: tuple[int, int]
    """As the file stores it, before any turn or reduction."""
    orientation: object
    """The value of its EXIF tag."""
    rows: Callable[[int, int], Image.Image]
    """Those from one index to before another, in mode L or RGB."""
    reduction: int = 1
    """How many of the file's pixels, on each axis, make one in `rows`."""


class Unreadable(Exception):
    """A file that may well be sound. The text follows its name in the refusal."""


def too_large(pixels: int) -> Unreadable:
    return Unreadable(
        f"declares {pixels:,} pixels, too many to decode; reduce it to at most {MAX_PIXELS:,}"
    )


def unsupported(feature: str) -> Unreadable:
    return Unreadable(f"uses something that evrun cannot decode ({feature}); convert it to PNG")
