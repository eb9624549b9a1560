"""Tracker against OpenCV's pyramidal Lucas-Kanade."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.comparison import Comparison, KernelJob
from bench.photos import FULL_HD, gray_photo
from evrun import TensorSpec, ops
from reference.tracker import tracker_bytes
from tests.support.images import noise
from tests.support.motion import corners, fourier_shifted, opencv_tracks, tracker_inputs

_POINTS, _SHIFT = 500, (7.3, -4.6)


def _tracker() -> Comparison:
    previous = gray_photo(FULL_HD)[..., 0]
    current, seeds = fourier_shifted(previous, _SHIFT), corners(previous, _POINTS, margin=10)
    op, inputs = ops.Tracker(), tracker_inputs(previous, current, seeds)
    points, status = TensorSpec((_POINTS, 2), np.float32), TensorSpec((_POINTS,), np.int32)
    return Comparison(
        ours=KernelJob(op, inputs, points, b"".join(tracker_bytes(op, inputs)), [status]),
        peers={"cv2.calcOpticalFlowPyrLK": lambda: opencv_tracks(op, previous, current, seeds)[0]},
        tolerance=0.05,
        required=1.5,
        goal=3,
    )


def unsettled_inputs(images: tuple[int, ...], points: tuple[int, ...]) -> list[NDArray[Any]]:
    """Against a flat image each point takes the same step for ever."""
    *outer, height, width, _ = images
    seeds = np.random.default_rng(0).integers(0, (width, height), points, np.int32)
    count = np.full((*outer, 1), points[-2], np.int32)
    return [noise(images), np.full(images, 128, np.uint8), seeds, count]


CASES = {f"Tracker, 1080p, {_POINTS} points": _tracker}
