"""Benchmark inputs: a real photograph at camera sizes, with a sensor's noise."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from evrun.media import load_image

Pixels = NDArray[np.uint8]
Size = tuple[int, int]

FULL_HD: Size = (1920, 1080)

_PHOTO = Path(__file__).parents[1] / "examples" / "coffee.jpg"
_NOISE_LEVELS = 2.0


def rgb_photo(size: Size) -> Pixels:
    enlarged = cv2.resize(load_image(_PHOTO), size, interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).normal(0, _NOISE_LEVELS, enlarged.shape)
    return np.asarray(np.clip(np.rint(enlarged + noise), 0, 255), np.uint8)


def gray_photo(size: Size) -> Pixels:
    return np.asarray(cv2.cvtColor(rgb_photo(size), cv2.COLOR_RGB2GRAY), np.uint8)[..., None]


def nv12_photo(size: Size) -> list[Pixels]:
    """Y and UV, in BT.601 limited range: the only NV12 that OpenCV converts."""
    width, height = size
    i420 = np.asarray(cv2.cvtColor(rgb_photo(size), cv2.COLOR_RGB2YUV_I420), np.uint8)
    chroma = i420[height:].reshape(2, height // 2, width // 2)
    return [i420[:height, :, None].copy(), np.moveaxis(chroma, 0, -1).copy()]
