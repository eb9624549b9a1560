"""Fast and FastBrief against OpenCV and kornia-rs."""

from typing import Any

import cv2
import kornia_rs
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipe, Recipes
from evkernels.catalogue import Case
from evrun import ops
from reference.features import brief, corners, without_ties


def comparisons(case: Case) -> list[Comparison]:
    peers = _fast_brief if case.contract.parameters is ops.FastBrief else _fast
    return [Comparison(peers, required=1.2, goal=2.5, tolerance=None)]


def _detector(job: HostJob) -> Recipe:
    """It scores and suppresses as we do, but drops equal neighbours, and scores one less."""
    gray, op = job.arrays[0][..., 0], job.op
    detector = cv2.FastFeatureDetector.create(
        op.threshold, True, cv2.FAST_FEATURE_DETECTOR_TYPE_9_16
    )
    found = [[*point.pt, point.response + 1] for point in detector.detect(gray)]
    ours = corners(gray, op.threshold)
    overflows = len(ours) > op.capacity and not op.grid_columns
    if overflows or found != without_ties(gray, ours).tolist():
        raise AssertionError(f"OpenCV's {len(found)} corners are not those that we return")
    return lambda: detector.detect(gray)


def _kornia_detector(job: HostJob) -> Recipe:
    """It scores as we do, but suppresses only along a row, so it must find ours and more."""
    gray, threshold = job.arrays[0][..., 0], job.op.threshold
    points, scores = kornia_rs.features.fast_detect(gray, threshold)
    found = np.column_stack([points, np.rint(scores * 255)]).tolist()
    ours = without_ties(gray, corners(gray, threshold)).tolist()
    if not set(map(tuple, ours)) <= set(map(tuple, found)):
        raise AssertionError(f"kornia-rs's {len(found)} corners lack some of ours")
    return lambda: kornia_rs.features.fast_detect(gray, threshold)[0]


def _fast(job: HostJob) -> Recipes:
    """For a grid, they are only yardsticks: they select nothing."""
    return {"OpenCV FAST": _detector(job), "kornia-rs FAST": _kornia_detector(job)}


def _fast_brief(job: HostJob) -> Recipes:
    """ORB compares as many pairs as we do, but other ones, and smooths first."""
    detect, gray = _detector(job), job.arrays[0][..., 0]
    orb, far = cv2.ORB.create(nlevels=1, edgeThreshold=15), np.subtract(gray.shape[::-1], 15)

    kornia = _kornia_detector(job)

    def with_numpy(found: Any) -> Any:
        points = np.asarray(found).astype(np.int32)
        return brief(gray, points[((points >= 15) & (points < far)).all(1)])

    return {
        "OpenCV FAST + NumPy": lambda: with_numpy(cv2.KeyPoint.convert(detect())),
        "kornia-rs FAST + NumPy": lambda: with_numpy(kornia()),
        "OpenCV FAST + ORB": lambda: orb.compute(gray, detect()),
    }
