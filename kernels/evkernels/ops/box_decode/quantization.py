"""What the scales of int8 heads say about their values, as the manual states it."""

from collections.abc import Sequence

from evkernels.errors import InvalidRequest
from evkernels.ops.box_decode.parameters import BoxDecode, ScoreActivation
from evkernels.ops.box_decode.profiles import Profile
from evkernels.ops.heads import Head, HeadRole, require_fine_scale

SCORING_ROLES = (HeadRole.SCORES, HeadRole.OBJECTNESS, HeadRole.PREDICTIONS)
# A size may be thousands of cells, and only the sign of a mask's sum matters.
_ANY_SCALE = (HeadRole.SIZE, HeadRole.MASK_COEFFICIENTS, HeadRole.MASK_BASIS)
_MOST_PROBABLE = 1.05


def require_fine_scales(op: BoxDecode, profile: Profile, heads: Sequence[Head]) -> None:
    are_pixels = not (profile.has_grid or profile.is_normalised)
    are_probable = (op.score_activation or profile.activations[0]) is ScoreActivation.IDENTITY
    for index, head in enumerate(heads):
        if head.role in SCORING_ROLES and are_probable:
            require_fine_scale(head, index, _MOST_PROBABLE)
        elif head.role not in _ANY_SCALE and not (are_pixels and head.role is HeadRole.BOXES):
            require_fine_scale(head, index)


def known_activation(op: BoxDecode, heads: Sequence[Head]) -> ScoreActivation | str | None:
    """The one that was asked for, or that a head's quantization leaves no doubt of."""
    for index, head in enumerate(heads):
        if head.role in SCORING_ROLES and _holds_probabilities(head):
            if op.score_activation not in (None, ScoreActivation.IDENTITY):
                raise InvalidRequest(
                    "score_activation",
                    f"must be identity, since heads[{index}] holds probabilities: its zero point "
                    f"is -128 and its scale {head.scale}; got {op.score_activation}",
                )
            return ScoreActivation.IDENTITY
    return op.score_activation


def _holds_probabilities(head: Head) -> bool:
    return head.zero_point == -128 and head.scale is not None and 255 * head.scale <= _MOST_PROBABLE
