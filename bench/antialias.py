"""A classifier's input, against Pillow and NumPy: the short side goes to 256, and the middle
224x224 is normalised. The peer is handed an RGB image that is already in Pillow's own memory."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.comparison import Comparison, KernelJob
from bench.photos import FULL_HD, nv12_photo, rgb_photo
from tests.support.images import IMAGENET, Case

_SIDE = 224
_WIDTH, _HEIGHT = 455, 256
_LEFT, _TOP = 116, 16
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class PillowClassifier:
    def __init__(self, image: Image.Image, resample: Image.Resampling) -> None:
        self._image, self._resample = image, resample
        self._offset = np.array(IMAGENET["offset"], np.float32)[:, None, None]
        self._multiplier = np.array(IMAGENET["multiplier"], np.float32)[:, None, None]
        self._out = np.empty((3, _SIDE, _SIDE), np.float32)
        self._threads = len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._threads)

    def resize_then_crop(self) -> NDArray[np.float32]:
        resized = self._image.resize((_WIDTH, _HEIGHT), self._resample)
        self._normalise(resized.crop((_LEFT, _TOP, _LEFT + _SIDE, _TOP + _SIDE)), self._out)
        return self._out.transpose(1, 2, 0)

    def resize_box(self) -> NDArray[np.float32]:
        """Only what is kept, in a band for each thread. Pillow lets go of the GIL as it resizes."""
        spread = self._pool.map if self._threads > 1 else map
        list(spread(self._band, range(self._threads)))
        return self._out.transpose(1, 2, 0)

    def _band(self, index: int) -> None:
        first, end = (_SIDE * n // self._threads for n in (index, index + 1))
        x, y = self._image.width / _WIDTH, self._image.height / _HEIGHT
        box = (_LEFT * x, (_TOP + first) * y, (_LEFT + _SIDE) * x, (_TOP + end) * y)
        band = self._image.resize((_SIDE, end - first), self._resample, box)
        self._normalise(band, self._out[:, first:end])

    def _normalise(self, image: Image.Image, out: NDArray[np.float32]) -> None:
        for plane, channel in zip(out, "RGB", strict=True):
            plane[:] = np.frombuffer(image.tobytes("raw", channel), np.uint8).reshape(plane.shape)
        out -= self._offset
        out *= self._multiplier


def _classifier(input_format: str, name: str) -> Comparison:
    if input_format == "nv12":
        planes = nv12_photo(FULL_HD)
        rgb = cv2.cvtColorTwoPlane(planes[0], planes[1], cv2.COLOR_YUV2RGB_NV12)
    else:
        planes = [rgb_photo(FULL_HD)]
        rgb = planes[0]
    params = {
        "input_format": input_format,
        "color_matrix": "bt601_limited",
        "interpolation": f"{name}_antialias",
        "destination": (-_LEFT, -_TOP, _WIDTH, _HEIGHT),
        "clip_destination": True,
    }
    case = Case(planes, (_SIDE, _SIDE, 3), "float32", "planar", params | IMAGENET)
    pillow = PillowClassifier(Image.fromarray(rgb), _FILTERS[name])
    return Comparison(
        ours=KernelJob(case.op, case.planes, case.output, case.expected()),
        peers={
            "Pillow resize, crop + NumPy": pillow.resize_then_crop,
            "Pillow resize of a box + NumPy": pillow.resize_box,
        },
        tolerance=0.02 if input_format == "nv12" else 1e-4,  # we convert colour after resizing
        required=3,
        goal=8,
    )


CASES: dict[str, Callable[[], Comparison]] = {
    f"{source.upper()} antialiased 1080p to 224x224 FP32 Planar, {name}": functools.partial(
        _classifier, source, name
    )
    for source in ("rgb", "nv12")
    for name in _FILTERS
}
