"""Columns in chunks, as host tensors."""

import numpy as np

from evrun import Strided, Tensor, TensorSpec


def column(values, step=1):
    if step == 1 or not len(values):
        return Tensor(TensorSpec(values.shape, values.dtype), values.tobytes())
    spec = TensorSpec(values.shape, values.dtype, Strided((4 * step,)))
    return Tensor(spec, np.repeat(values, step).tobytes()[: spec.nbytes])


def chunks(values, cuts, step=1):
    """Every other one has that step between its rows."""
    parts = np.split(values, sorted(cuts))
    return [column(part, 1 if index % 2 else step) for index, part in enumerate(parts)]
