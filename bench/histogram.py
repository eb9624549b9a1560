"""Histogram against OpenCV and ihist."""

import functools
from collections.abc import Callable

import cv2
import ihist
import numpy as np

from bench.comparison import Comparison, KernelJob
from bench.photos import FULL_HD, Pixels, gray_photo
from evrun import TensorSpec, ops

_SHAPE = (FULL_HD[1], FULL_HD[0], 1)


def _histogram(make_image: Callable[[], Pixels], required: float) -> Comparison:
    image = make_image()
    expected = np.bincount(image.ravel(), minlength=256).astype(np.int32)
    floats, integers = np.empty(256, np.float32), np.empty(256, np.uint32)
    flat, parallel = image[..., 0], cv2.getNumThreads() > 1
    return Comparison(
        ours=KernelJob(ops.Histogram(), [image], TensorSpec((256,), "int32"), expected.tobytes()),
        peers={
            "cv2.calcHist": lambda: cv2.calcHist([flat], [0], None, [256], [0, 256], floats),
            "ihist": lambda: ihist.histogram(flat, out=integers, parallel=parallel),
        },
        required=required,
        goal=3,
    )


CASES: dict[str, Callable[[], Comparison]] = {
    f"Histogram, 1080p {name}": functools.partial(_histogram, make_image, required)
    for name, make_image, required in [
        ("photo", lambda: gray_photo(FULL_HD), 2),
        ("constant", lambda: np.full(_SHAPE, 114, np.uint8), 1.5),
        ("random", lambda: np.random.default_rng(0).integers(0, 256, _SHAPE, np.uint8), 1.2),
    ]
}
