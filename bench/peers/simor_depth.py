"""SimorDepth against OpenCV and kornia-rs, which make the colours and points but no depth map."""

import cv2
import kornia_rs
import numpy as np

from bench.jobs import HostJob
from bench.peers import Comparison, Recipes
from evkernels.catalogue import Case
from reference import Array


def comparisons(case: Case) -> list[Comparison]:
    return [Comparison(_libraries, required=3, goal=6, tolerance=None)]


def _libraries(job: HostJob) -> Recipes:
    y, u, v, disparity, (bf,), (f, cx, cy) = job.arrays
    i420 = np.concatenate([y, u, v], axis=None).reshape(-1, y.shape[1])
    # The matrix takes in the units. OpenCV has no uint16 disparity, and these all fit in int16.
    w_per_step = 1000 / (32 * float(bf / f))
    q = np.array([[1, 0, 0, -cx], [0, 1, 0, -cy], [0, 0, 0, f], [0, 0, w_per_step, 0]], float)
    signed = disparity.view(np.int16)
    our_rgb, _, our_xyz = job.expected_arrays
    rgb, xyz = np.empty_like(our_rgb), np.empty_like(our_xyz)

    def opencv() -> Array:
        cv2.reprojectImageTo3D(signed, q, xyz)
        return cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420, rgb)

    def kornia() -> Array:
        cv2.reprojectImageTo3D(signed, q, xyz)
        return np.asarray(kornia_rs.imgproc.rgb_from_i420(i420.reshape(-1), *y.shape[::-1]))

    for recipe in (opencv, kornia):
        np.testing.assert_allclose(recipe(), our_rgb, atol=3)
    np.testing.assert_allclose(xyz[disparity > 0], our_xyz[disparity > 0], rtol=1e-5)
    return {"OpenCV": opencv, "kornia-rs + OpenCV": kornia}
