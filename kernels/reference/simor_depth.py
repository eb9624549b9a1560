"""SimorDepth, as its contract states it: whole integers for colour, and float32 for the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array

BT601 = np.array([[298, 0, 409], [298, -100, -208], [298, 516, 0]], np.int32)
QUIET_NAN = np.uint32(0x7FC00000).view(np.float32)


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return simor_depth(*inputs)


def simor_depth(
    y: Array, u: Array, v: Array, disparity: Array, bf: Array, projection: Array
) -> tuple[Array, Array, Array]:
    rows, columns = np.indices(y.shape)
    samples = np.dstack([y, u[rows // 2, columns // 2], v[rows // 2, columns // 2]])
    centred = samples - np.array([16, 128, 128], np.int32)
    rgb = np.clip((centred @ BT601.T + 128) // 256, 0, 255).astype(np.uint8)

    f32 = np.float32
    f, cx, cy = projection
    with np.errstate(all="ignore"):
        mm = (bf * f32(32)) / disparity.astype(f32)
        depth = np.trunc(np.minimum(mm, f32(65535)) + f32(0.5)).astype(np.uint16)
        z, inverse_f = mm / f32(1000), f32(1) / f
        offsets = columns.astype(f32) - cx, rows.astype(f32) - cy
        xyz = np.dstack([*(offset * z * inverse_f for offset in offsets), z])
    depth[disparity == 0] = 0
    xyz[np.isnan(xyz) | (disparity == 0)[..., None]] = QUIET_NAN
    return rgb, depth, xyz
