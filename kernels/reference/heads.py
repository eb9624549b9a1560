"""What the decoders share, as the manual states it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from reference import Array

F = np.float32


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, F)


def real_values(array: Array, scale: float | None = None, zero_point: int = 0) -> Array:
    """[H, W, C] as float32, from int8, bfloat16 or float32."""
    values = array.reshape(array.shape[-3:]).astype(F)
    with np.errstate(over="ignore"):
        return values if scale is None else (values - F(zero_point)) * F(scale)


def exp(x: Array) -> Array:
    x = np.asarray(x, F)
    bounded = np.clip(np.nan_to_num(x), -87, 88)
    n = np.rint(bounded * F(1.44269504))
    r = (bounded - n * F(0.693359375)) + n * F(2.12194440e-4)
    total = np.zeros_like(r)
    for power in reversed(range(7)):
        total = total * r + F(1 / math.factorial(power))
    value = np.ldexp(total, n.astype(np.int32))
    return np.select([np.isnan(x), x < -87, x > 88], [x, F(0), F(np.inf)], value)


def sigmoid(x: Array) -> Array:
    return F(1) / (F(1) + exp(-np.asarray(x, F)))


def lane_sum(terms: Array) -> Array:
    """Eight running sums along the last axis, folded in halves."""
    lanes = np.zeros((*terms.shape[:-1], 8), F)
    for start in range(0, terms.shape[-1], 8):
        part = terms[..., start : start + 8]
        lanes[..., : part.shape[-1]] += part
    for half in (4, 2, 1):
        lanes = lanes[..., :half] + lanes[..., half:]
    return lanes[..., 0]
