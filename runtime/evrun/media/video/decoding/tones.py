"""Maps high dynamic range to the ordinary range that models were trained on.

swscale can too, but it spends seconds on a table, and then clips highlights or darkens the rest.
"""

import functools

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

_PQ, _HLG, _BT2020 = 16, 18, 9  # transfer characteristics and primaries, in ITU-T H.273
_WHITE_NITS = 203  # of paper, by ITU-R BT.2408
_KNEE = 0.5  # light below this share of that white is kept as it is
_BRIGHTEST, _STEPS = 64, 8192
_BAND_ROWS = 32  # which stay in the cache
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def is_high_range(frame: VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG) and len(frame.format.components) >= 3


def to_ordinary(deep: VideoFrame) -> VideoFrame:
    """From 16-bit RGB to 8-bit."""
    signal, to_light = np.asarray(deep.to_ndarray(), np.uint16), _light(deep.color_trc)
    pixels = np.empty(signal.shape, np.uint8)
    for top in range(0, len(signal), _BAND_ROWS):
        light = to_light.take(signal[top : top + _BAND_ROWS])
        if deep.color_primaries == _BT2020:
            light = light @ _TO_BT709.T
        steps = np.sqrt(light.clip(0, _BRIGHTEST) * np.float32(_STEPS**2 / _BRIGHTEST))
        pixels[top : top + _BAND_ROWS] = _levels().take(steps.astype(np.uint16))
    return VideoFrame.from_numpy_buffer(pixels, "rgb24")


@functools.cache
def _light(transfer: int) -> NDArray[np.float32]:
    """What a display makes of each 16-bit value, by ITU-R BT.2100, as a share of white."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((128 * root - 107).clip(0) / (2413 - 2392 * root)) ** (16384 / 2610)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return np.asarray(nits / _WHITE_NITS, np.float32)


@functools.cache
def _levels() -> NDArray[np.uint8]:
    """By the square root of the light, so that shadows get their share of the steps."""
    light = np.linspace(0, 1, _STEPS + 1) ** 2 * _BRIGHTEST
    excess = (light - _KNEE).clip(0)
    shown = light - excess + (1 - _KNEE) * excess / (excess + 1 - _KNEE)
    return np.asarray(np.rint(255 * shown ** (1 / 2.4)), np.uint8)
