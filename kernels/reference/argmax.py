"""NumPy's argmax has the contract's order: first of equals, first NaN, and -0 equal to +0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array
from reference.transforms import to_float32


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return [argmax(inputs[0], op.axis)]


def argmax(values: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """Any 16-bit element is taken as the bits of a bfloat16."""
    numbers = to_float32(values.view(np.uint16)) if values.itemsize == 2 else values
    return np.asarray(np.argmax(numbers, axis, keepdims=keepdims), "<i4")
