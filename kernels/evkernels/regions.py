"""The parts of an input that decide a job's outputs, so that only those need be copied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Region(NamedTuple):
    """A rectangle of a tensor `[..., H, W, C]`, with all its channels."""

    image: int | None  # its place along the leading axes, in row-major order. None is every image
    rows: slice
    columns: slice
    is_row_read: NDArray[np.bool] | None = None  # for each of `rows`, where some are skipped


# Whatever lies outside them, the outputs are the same. They may overlap. None is the whole tensor.
Regions = list[Region] | None
