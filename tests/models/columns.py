"""Scan and Reduce over whole NumPy columns."""

import numpy as np

_BLOCK_ROWS, _LANES = 65536, 16


def scan(values, inclusive):
    sums = np.cumsum(values.view(np.uint32), dtype=np.uint32)
    return (sums if inclusive else sums - values.view(np.uint32)).view(values.dtype)


def reduce(values, kind, mask=None):
    selected = np.ones(len(values), bool) if mask is None else mask != 0
    if kind == "sum":
        kept = np.where(selected, values, values.dtype.type(0))
        if values.dtype == np.float32:
            return _float_sum(kept)
        return np.array([int(kept.sum(dtype=np.int64)) % 2**32], np.uint32).view(values.dtype)
    kept = values[selected & np.isfinite(values)]
    ordered = (
        kept[np.lexsort((~np.signbit(kept), kept))] if len(kept) else np.zeros(1, values.dtype)
    )
    return ordered[{"min": [0], "max": [-1], "extent": [0, -1]}[kind]]


def _float_sum(values):
    """In the order that the manual gives. Unlike `sum`, `cumsum` adds one term after another."""
    total = 0.0
    with np.errstate(all="ignore"):
        for first in range(0, len(values), _BLOCK_ROWS):
            block = values[first : first + _BLOCK_ROWS].astype(np.float64)
            rows = np.pad(block, (_LANES, -len(block) % _LANES)).reshape(-1, _LANES)
            total += np.cumsum(np.cumsum(rows, axis=0)[-1])[-1]
        return np.array([np.nan if np.isnan(total) else total], np.float32)
