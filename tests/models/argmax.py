"""NumPy's argmax has the contract's order: first of equals, first NaN, and -0 equal to +0."""

import numpy as np

from tests.models.transforms import to_float32


def argmax(values, axis=-1, keepdims=False):
    """bfloat16 values travel as uint16 bit patterns."""
    numbers = to_float32(values) if values.dtype == np.uint16 else values
    return np.asarray(np.argmax(numbers, axis, keepdims=keepdims), "<i4")
