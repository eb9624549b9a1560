"""Fast and FastBrief against OpenCV, and the jobs that show how selection grows."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from bench.comparison import Comparison, KernelJob, Recipe
from bench.photos import FULL_HD, Pixels, gray_photo
from evkernels.ops.features.parameters import CornerSearch
from evrun import TensorSpec, ops
from reference.features import brief, corners, without_ties
from tests.support.features import modelled_features
from tests.support.images import noise

_THRESHOLD = 30
_CAPACITY = 8192  # holds all of the photograph's corners, about 1200


def _job(op: CornerSearch, image: Pixels) -> KernelJob:
    outputs = modelled_features(op, image)
    first, *others = (TensorSpec(output.shape, output.dtype) for output in outputs)
    return KernelJob(op, [image], first, b"".join(output.tobytes() for output in outputs), others)


def _opencv_fast(image: Pixels) -> Recipe:
    """It scores and suppresses as we do, but drops equal neighbours, and scores one less."""
    detector = cv2.FastFeatureDetector.create(_THRESHOLD, True, cv2.FAST_FEATURE_DETECTOR_TYPE_9_16)
    gray = image[..., 0]
    found = [[*point.pt, point.response + 1] for point in detector.detect(gray)]
    ours = corners(gray, _THRESHOLD)
    if len(ours) > _CAPACITY or found != without_ties(gray, ours).tolist():
        raise AssertionError(f"OpenCV's {len(found)} corners are not those that we return")
    return lambda: detector.detect(gray)


def _fast(**selection: Any) -> Comparison:
    """For a grid, OpenCV is only a yardstick: it selects nothing."""
    image = gray_photo(FULL_HD)
    op = replace(ops.Fast(capacity=_CAPACITY, threshold=_THRESHOLD), **selection)
    peers = {"OpenCV FAST": _opencv_fast(image)}
    return Comparison(ours=_job(op, image), peers=peers, tolerance=None, required=1.2, goal=2.5)


def _fast_brief() -> Comparison:
    """ORB compares as many pairs as we do, but other ones, and smooths first."""
    image = gray_photo(FULL_HD)
    detect, gray = _opencv_fast(image), image[..., 0]
    orb, far = cv2.ORB.create(nlevels=1, edgeThreshold=15), np.subtract(FULL_HD, 15)

    def with_numpy() -> Any:
        points = np.asarray(cv2.KeyPoint.convert(detect())).astype(np.int32)
        return brief(gray, points[((points >= 15) & (points < far)).all(1)])

    return Comparison(
        ours=_job(ops.FastBrief(capacity=_CAPACITY, threshold=_THRESHOLD), image),
        peers={
            "OpenCV FAST + NumPy": with_numpy,
            "OpenCV FAST + ORB": lambda: orb.compute(gray, detect()),
        },
        tolerance=None,
        required=1.2,
        goal=2.5,
    )


def noise_job(tenths: int, grid: tuple[int, int] | None, distance: int) -> KernelJob:
    """A tenth of the pixels are corners. Ten tenths are about 1080p, at full capacity."""
    op = ops.Fast(capacity=65_536 * tenths // 10, threshold=0, encoding="packed")
    if grid:
        columns, rows = grid[0], max(grid[1] * tenths // 10, 1)
        op = replace(op, grid_columns=columns, grid_rows=rows, minimum_distance=distance)
    return _job(op, noise((107 * tenths + 6, 1920, 1)))  # six rows hold no centre


# By name: the grid's columns and rows, and the minimum distance.
SELECTIONS = {
    "raster order": (None, 0),
    "1x1 grid, 2 apart": ((1, 1), 2),
    "16x10 grid, 1000 apart": ((16, 10), 1000),
    "320x200 grid, 5 apart": ((320, 200), 5),
}

CASES: dict[str, Callable[[], Comparison]] = {
    "Fast, 1080p photo": _fast,
    "Fast, 1080p photo, 16x9 grid, 8 apart": functools.partial(
        _fast, capacity=1000, grid_columns=16, grid_rows=9, minimum_distance=8
    ),
    "FastBrief, 1080p photo": _fast_brief,
}
