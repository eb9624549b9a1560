"""Scan on a whole column, from the rules in the manual."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return [scan(inputs[0], op.inclusive)]


def scan(values: Array, inclusive: bool) -> Array:
    sums = np.cumsum(values.astype(np.int64))
    return (sums if inclusive else sums - values).astype(values.dtype)
