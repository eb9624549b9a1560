"""Tracker against OpenCV's pyramidal Lucas-Kanade."""

from typing import Any

import cv2

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from evkernels.catalogue import Case
from evrun import ops
from reference import Array


def comparisons(case: Case) -> list[Comparison]:
    return [Comparison(_opencv, required=1.5, goal=3, tolerance=0.05)]


def _opencv(job: HostJob) -> Recipes:
    previous, current, seeds, _ = job.arrays
    inputs = previous[..., 0], current[..., 0], seeds
    return {"cv2.calcOpticalFlowPyrLK": lambda: opencv_tracks(job.op, *inputs)[0]}


def opencv_tracks(
    op: ops.Tracker, previous: Array, current: Array, seeds: Array
) -> tuple[Array, Array]:
    no_guesses: Any = None
    points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        seeds,
        no_guesses,
        winSize=(2 * op.window_half + 1,) * 2,
        maxLevel=op.pyramid_levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, op.max_iterations, 0.03),
        flags=cv2.OPTFLOW_LK_GET_MIN_EIGENVALS,  # spares it a last pass, which we do not make
    )
    return points, status[:, 0]
