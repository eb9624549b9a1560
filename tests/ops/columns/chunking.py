"""Columns, and ways to cut them into chunks."""

import numpy as np

from evrun import Strided, Tensor, TensorSpec

DTYPES = ("uint32", "int32", "float32")
_JUNK = 0x7F7F7F7F  # in the holes: a huge value of every type, and a set mask


def column(rows, dtype, seed=0):
    """Floats are finite, and so far apart that the order of a sum shows in its result."""
    rng = np.random.default_rng(seed)
    if dtype != "float32":
        return rng.integers(0, 2**32, rows, np.uint32).view(dtype)
    values = rng.normal(size=rows).astype(np.float32)
    large = rng.permutation(rows)[: rows // 8 * 2].reshape(2, -1)
    values[large[0]] *= 2.0**40
    values[large[1]] = -values[large[0]]
    return values


def random_mask(rows, seed=1):
    return np.random.default_rng(seed).choice(np.uint32([0, 0, 1, 256, 2**31]), rows)


def chunk(values, step=1):
    if step == 1:
        return Tensor(TensorSpec(values.shape, values.dtype), values.tobytes())
    stored = np.full(len(values) * step, _JUNK, np.uint32)
    stored[::step] = values.view(np.uint32)
    return Tensor(TensorSpec(values.shape, values.dtype, Strided((4 * step,))), stored)


def chunks(values, cuts=(), steps=(1,)):
    """Cuts before each of the rows in `cuts`. The chunks take turns at the steps."""
    parts = np.split(values, sorted(cuts))
    return [chunk(part, steps[index % len(steps)]) for index, part in enumerate(parts)]


def port_names(values, mask=()):
    return ("values",) * len(values) + ("mask",) * len(mask)
