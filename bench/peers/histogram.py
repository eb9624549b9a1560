"""Histogram against OpenCV, ihist and kornia-rs."""

import cv2
import ihist
import kornia_rs
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from evkernels.catalogue import Case

_REQUIRED = {"photo": 2, "constant": 1.5, "random": 1.2}
_ON_EVERY_TIER = {"photo": 1.2, "random": 1}


def comparisons(case: Case) -> list[Comparison]:
    pixels = case.title.split()[-1]
    return [Comparison(_libraries, _REQUIRED[pixels], 3, on_every_tier=_ON_EVERY_TIER.get(pixels))]


def _libraries(job: HostJob) -> Recipes:
    floats, integers = np.empty(256, np.float32), np.empty(256, np.uint32)
    flat, parallel = job.arrays[0][..., 0], cv2.getNumThreads() > 1
    return {
        "cv2.calcHist": lambda: cv2.calcHist([flat], [0], None, [256], [0, 256], floats),
        "ihist": lambda: ihist.histogram(flat, out=integers, parallel=parallel),
        "kornia-rs": lambda: kornia_rs.imgproc.compute_histogram(job.arrays[0], 256),
    }
