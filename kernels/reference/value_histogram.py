"""ValueHistogram, as its contract states it: whole integers, or float64 for floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference import Array


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return [value_histogram(inputs[0], outputs[0].shape[0], domain=op.domain, edges=op.edges)]


def value_histogram(
    values: Array,
    bins: int,
    *,
    domain: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    mask: Array | None = None,
) -> Array:
    """`domain` and `edges` are taken as the values' dtype. Invalid ones give zero counts."""
    is_float = values.dtype.kind == "f"
    wide = np.float64 if is_float else np.int64
    finite = np.isfinite(values)
    nothing = np.zeros(bins, "<u4")
    if isinstance(domain, str):
        if not finite.any():
            return nothing
        domain = values[finite].min(), values[finite].max()
    bounds = np.array(domain if edges is None else edges, values.dtype)
    if not np.isfinite(bounds).all():
        return nothing
    bounds = bounds.astype(wide)
    if edges is not None and not (bounds[1:] > bounds[:-1]).all():
        return nothing

    low, high = bounds[0], bounds[-1]
    kept = values[finite if mask is None else finite & (mask != 0)].astype(wide)
    kept = kept[(low <= kept) & (kept <= high)]
    if low == high:
        return np.bincount(np.zeros(len(kept), int), minlength=bins).astype("<u4")
    if edges is not None:
        found = np.searchsorted(bounds, kept, side="right") - 1
    elif is_float:
        found = np.minimum(np.floor((kept - low) * bins / (high - low)), bins - 1)
    else:
        found = (kept - low) * bins // (high - low)  # below 2^32 * 2^30
    found = np.where(kept == high, bins - 1, found).astype(int)
    return np.bincount(found, minlength=bins).astype("<u4")
