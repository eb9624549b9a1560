"""The parameters of SuperPoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.operands.heads import Head


class SuperPointProfile(StrEnum):
    """Whose post-processing SuperPoint follows.

    Attributes:
        LIGHTGLUE_V1: LightGlue's.
        MAGICLEAP_DEMO_V1: That of Magic Leap's demo.
        A65_V1: SiMa.ai's own. It has no public definition, so it is refused as `Unsupported`.
    """

    LIGHTGLUE_V1 = "lightglue_v1"
    MAGICLEAP_DEMO_V1 = "magicleap_demo_v1"
    A65_V1 = "a65_v1"


@dataclass(frozen=True, slots=True, kw_only=True)
class SuperPoint(Operation):
    """Turns a SuperPoint network's `logits` and `descriptors` into keypoints.

    It gives the best `points`, their `scores`, their `descriptors` and a `count`.

    Args:
        profile: Whose post-processing to follow.
        heads: `Head("logits")` and `Head("descriptors")`, in the order of the inputs. It is needed
            for int8 heads, or if the descriptors come first.
        capacity: K, the most points, 1 to 65536. It must agree with `outputs=`. By default it is
            what `outputs=` holds, or else 600.
        threshold: The score that a point must pass, 0 to 1. By default it is the profile's.
        nms_radius: Points suppress each other if neither x nor y differs by more than this many
            pixels. 0 to 32.
        border: Points within this many pixels of an edge are dropped. 0 to 2048.
    """

    profile: SuperPointProfile | str
    heads: Sequence[Head] | None = None
    capacity: int | None = None
    threshold: float | None = None
    nms_radius: int = 4
    border: int = 4
