"""Heads for SuperPoint, and what the model makes of them."""

import numpy as np

from evrun import ops
from reference.superpoint import points_of_heads
from reference.transforms import convert

PROFILES = ("lightglue_v1", "magicleap_demo_v1")
INT8_HEADS = (ops.Head("logits", scale=0.125, zero_point=-9), ops.Head("descriptors", scale=0.03))


def random_heads(rows, columns, depth, seed=0, spread=3):
    """Cells range from crowded to empty."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, columns, 65))
    logits[..., 64] = rng.uniform(0, 6 * spread, (rows, columns))
    return [np.float32(logits), np.float32(rng.normal(0, 1, (rows, columns, depth)))]


def as_dtype(values, dtype, head):
    if dtype != "int8":
        return convert(values, dtype)
    return convert(values, dtype, multiplier=1 / head.scale, zero_point=head.zero_point)


def point_bytes(*arguments):
    return b"".join(output.tobytes() for output in points_of_heads(*arguments))
