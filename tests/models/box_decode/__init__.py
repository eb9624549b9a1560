"""BoxDecode, as docs/box-profiles.md states it. `steps` is shared; `profiles` has the decoders."""

from tests.models.box_decode.checks import Contradiction
from tests.models.box_decode.steps import box_decode

__all__ = ["Contradiction", "box_decode"]
