"""BoxDecode, as the manual states it. `steps` is shared; `profiles` has the decoders."""

from collections.abc import Sequence
from typing import Any

from reference import Array
from reference.box_decode.checks import Contradiction
from reference.box_decode.steps import box_decode
from reference.transforms import to_float32

__all__ = ["Contradiction", "box_decode", "results"]


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return box_decode(op, [to_float32(head) if head.itemsize == 2 else head for head in inputs])
