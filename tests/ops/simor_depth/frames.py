"""Inputs for SimorDepth."""

import numpy as np

from reference.simor_depth import simor_depth


def stereo_frame(height, width, bf=48_000.5, f=410.25, cx=3.0, cy=2.0):
    """Noise, in which disparities of every magnitude are as common, and some are zero."""
    random = np.random.default_rng([height, width])
    y = random.integers(0, 256, (height, width), np.uint8)
    u, v = random.integers(0, 256, (2, height // 2, width // 2), np.uint8)
    disparity = random.integers(0, 65536, y.shape, np.uint16)
    disparity >>= random.integers(0, 16, y.shape, np.uint16)
    return [y, u, v, disparity, np.float32([bf]), np.float32([f, cx, cy])]


def depth_bytes(frame):
    return b"".join(output.tobytes() for output in simor_depth(*frame))
