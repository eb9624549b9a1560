"""Arrays that decoders fill, and the copy that makes one upright. NumPy releases the GIL for it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrun.media.geometry import Size
from evrun.media.images.raster import Orientation, Pixels

_WORD = np.dtype("<u4")
_CACHED_PIXELS = 1 << 16


def empty(size: Size, channels: int) -> Pixels:
    """[H, W, C], with a spare byte after it, so that its last pixel can be read as a word."""
    width, height = size
    return np.empty(height * width * channels + 1, np.uint8)[:-1].reshape(height, width, channels)


def has_color(pixels: Pixels) -> bool:
    if pixels.shape[-1] == 1:
        return False
    step = max(1, _CACHED_PIXELS // pixels.shape[1])
    bands = (pixels[top : top + step] for top in range(0, len(pixels), step))
    return any((band[..., 0] != band[..., other]).any() for band in bands for other in (1, 2))


def upright(stored: Pixels, orientation: Orientation, channels: int) -> Pixels:
    """The first 1 or 3 channels of an array from `empty`. It is copied only if it must be."""
    height, width, stored_channels = stored.shape
    if stored_channels == channels and orientation == Orientation():
        return stored
    source: NDArray[Any]
    if channels == 1:
        source = stored[..., 0]
    else:  # NumPy moves a word several times as fast as three bytes
        source = np.ndarray((height, width), _WORD, stored.base, strides=stored.strides[:2])
    source = orientation.flip(source.T if orientation.transposes else source)
    pixels = np.empty((*source.shape, channels), np.uint8)
    step = max(1, _CACHED_PIXELS // source.shape[1])
    for top in range(0, len(source), step):
        band, target = source[top : top + step], pixels[top : top + step]
        if channels == 1:
            target[..., 0] = band
        else:
            _pack(band.copy().reshape(-1), target.reshape(-1))
    return pixels


def _pack(words: NDArray[Any], target: Pixels) -> None:
    """Stores each word's low three bytes, by writing whole words three bytes apart."""
    # Each fourth byte becomes the next pixel's first, so the order of the writes cannot matter.
    words &= 0xFFFFFF
    words[:-1] |= words[1:] << 24
    np.ndarray(len(words) - 1, _WORD, target, strides=(3,))[:] = words[:-1]
    target[-3:] = words[-1:].view(np.uint8)[:3]
