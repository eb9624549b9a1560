"""Histogram against OpenCV and ihist."""

import cv2
import ihist
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from evkernels.catalogue import Case

_REQUIRED = {"photo": 2, "constant": 1.5, "random": 1.2}


def comparisons(case: Case) -> list[Comparison]:
    return [Comparison(_libraries, _REQUIRED[case.title.split()[-1]], goal=3)]


def _libraries(job: HostJob) -> Recipes:
    floats, integers = np.empty(256, np.float32), np.empty(256, np.uint32)
    flat, parallel = job.arrays[0][..., 0], cv2.getNumThreads() > 1
    return {
        "cv2.calcHist": lambda: cv2.calcHist([flat], [0], None, [256], [0, 256], floats),
        "ihist": lambda: ihist.histogram(flat, out=integers, parallel=parallel),
    }
