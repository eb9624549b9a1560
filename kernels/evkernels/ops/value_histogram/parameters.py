"""The parameters of ValueHistogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class DomainRule(StrEnum):
    AUTO = "auto"  # the extent of the finite values, whatever the mask


@dataclass(frozen=True, slots=True, kw_only=True)
class ValueHistogram(Operation):
    """Counts the column `values`, or its rows where the optional `mask` is not 0, into `counts`.

    Give exactly one of `domain` and `edges`, either here or on the input port of the same name.

    Args:
        bins: The number of bins, 1 to 2**30 - 1. By default it follows from the edges or
            `outputs=`.
        domain: `(low, high)` with `low <= high`, for bins of equal width. `"auto"` takes the least
            and the greatest finite value.
        edges: The bins' boundaries: 2 to 257 numbers that increase strictly. The port takes more.
    """

    bins: int | None = None
    domain: tuple[float, float] | DomainRule | str | None = None
    edges: Sequence[float] | None = None
