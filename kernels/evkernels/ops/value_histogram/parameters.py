"""What a caller chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class DomainRule(StrEnum):
    AUTO = "auto"  # the extent of the finite values, whatever the mask


@dataclass(frozen=True, slots=True, kw_only=True)
class ValueHistogram(Operation):
    """Counts `values`, a uint32, int32 or float32 column, into `counts` uint32 [bins].

    Give a domain for bins of equal width, or their edges: here, or on the port of that name.
    A row is left out where the optional `mask` is 0.
    """

    bins: int | None = None  # default: as the edges or the output say
    domain: tuple[float, float] | DomainRule | str | None = None
    edges: Sequence[float] | None = None
