"""NumPy's argmax has the contract's order: first of equals, first NaN, and -0 equal to +0."""

import numpy as np

from reference import Array
from reference.transforms import to_float32


def argmax(values: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """Any 16-bit element is taken as the bits of a bfloat16."""
    numbers = to_float32(values.view(np.uint16)) if values.itemsize == 2 else values
    return np.asarray(np.argmax(numbers, axis, keepdims=keepdims), "<i4")
