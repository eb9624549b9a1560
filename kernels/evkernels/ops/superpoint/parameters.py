"""What a caller writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.operands.heads import Head


class SuperPointProfile(StrEnum):
    LIGHTGLUE_V1 = "lightglue_v1"
    MAGICLEAP_DEMO_V1 = "magicleap_demo_v1"
    A65_V1 = "a65_v1"  # always refused: it has no public definition


@dataclass(frozen=True, slots=True, kw_only=True)
class SuperPoint(Operation):
    """Turns `logits` [H/8, W/8, 65] and `descriptors` [H/8, W/8, D] into the best K `points`,
    with their `scores`, their `descriptors` and a `count`."""

    profile: SuperPointProfile | str
    heads: Sequence[Head] | None = None
    """One for each input. Default: the logits and then the descriptors, neither int8."""
    capacity: int | None = None
    """K. Default: what the outputs hold, or else 600."""
    threshold: float | None = None
    """Default: the profile's."""
    nms_radius: int = 4
    """In pixels, along each axis."""
    border: int = 4
    """The pixels at each edge where points are dropped."""
