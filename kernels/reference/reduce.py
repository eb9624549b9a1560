"""Reduce on a whole column, from the rules in the manual."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array

BLOCK, LANES = 65536, 16


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return [reduce(op.kind, *inputs)]


def reduce(kind: str, values: Array, mask: Array | None = None) -> Array:
    selected = np.ones(len(values), bool) if mask is None else mask != 0
    if kind == "sum" and values.dtype == np.float32:
        return _float_sum(np.where(selected, values, np.float32(0)))
    if kind == "sum":
        return np.array([values[selected].sum(dtype=np.int64)]).astype(values.dtype)
    kept = values[selected & np.isfinite(values)]
    ends = _extent(kept) if len(kept) else [0, 0]
    return np.array({"min": ends[:1], "max": ends[1:], "extent": ends}[kind], values.dtype)


def _extent(values: Array) -> list[Any]:
    """Of equal values, which only zeros can tell apart, the sign decides."""
    least, greatest = values[values == values.min()], values[values == values.max()]
    return [least[np.signbit(least).argmax()], greatest[np.signbit(greatest).argmin()]]


def _in_order(terms: Array) -> Array:
    """Adds along the first axis, starting from +0. `sum` would add pairwise."""
    return np.cumsum(np.concatenate([np.zeros((1, *terms.shape[1:])), terms]), axis=0)[-1]


def _float_sum(values: Array) -> Array:
    with np.errstate(all="ignore"):
        rows = np.concatenate([values.astype(np.float64), np.zeros(-len(values) % LANES)])
        blocks = [rows[first : first + BLOCK] for first in range(0, len(rows), BLOCK)]
        sums = [_in_order(_in_order(block.reshape(-1, LANES))) for block in blocks]
        total = np.array([_in_order(np.array(sums))], np.float32)
    return np.array([0x7FC00000], np.uint32).view(np.float32) if np.isnan(total[0]) else total
