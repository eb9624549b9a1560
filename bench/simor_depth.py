"""SimorDepth against OpenCV, which makes the colours and the points but no depth map."""

from collections.abc import Callable

import cv2
import numpy as np

from bench.comparison import Comparison, KernelJob
from bench.photos import gray_photo, rgb_photo
from evkernels.ops.simor_depth.contract import output_specs
from evrun import ops
from reference.simor_depth import simor_depth

_WIDTH, _HEIGHT = 640, 360
_BASELINE_MM, _F, _CX, _CY = 75.0, 450.0, 319.5, 179.5


def _simor_depth() -> Comparison:
    i420 = cv2.cvtColor(rgb_photo((_WIDTH, _HEIGHT)), cv2.COLOR_RGB2YUV_I420)
    u, v = i420[_HEIGHT:].reshape(2, _HEIGHT // 2, _WIDTH // 2)
    disparity = gray_photo((_WIDTH, _HEIGHT))[..., 0].astype(np.uint16) * 8
    disparity[disparity < 160] = 0
    calibration = [np.array(part, np.float32) for part in ([_BASELINE_MM * _F], [_F, _CX, _CY])]
    inputs = [i420[:_HEIGHT], u, v, disparity, *calibration]
    expected = simor_depth(*inputs)

    # The matrix takes in the units. OpenCV has no uint16 disparity, and these all fit in int16.
    w_per_step = 1000 / (32 * _BASELINE_MM)
    q = np.array([[1, 0, 0, -_CX], [0, 1, 0, -_CY], [0, 0, 0, _F], [0, 0, w_per_step, 0]])
    signed = disparity.view(np.int16)
    rgb, xyz = np.empty_like(expected[0]), np.empty_like(expected[2])

    def opencv() -> None:
        cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420, rgb)
        cv2.reprojectImageTo3D(signed, q, xyz)

    opencv()
    np.testing.assert_allclose(rgb, expected[0], atol=3)
    np.testing.assert_allclose(xyz[disparity > 0], expected[2][disparity > 0], rtol=1e-5)
    first, *others = output_specs(_HEIGHT, _WIDTH)
    all_bytes = b"".join(output.tobytes() for output in expected)
    return Comparison(
        ours=KernelJob(ops.SimorDepth(), inputs, first, all_bytes, others),
        peers={"OpenCV": opencv},
        tolerance=None,
        required=3,
        goal=6,
    )


CASES: dict[str, Callable[[], Comparison]] = {"SimorDepth, 640x360": _simor_depth}
