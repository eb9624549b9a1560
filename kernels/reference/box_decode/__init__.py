"""BoxDecode, as the manual states it. `steps` is shared; `profiles` has the decoders."""

from reference.box_decode.checks import Contradiction
from reference.box_decode.steps import box_decode

__all__ = ["Contradiction", "box_decode"]
