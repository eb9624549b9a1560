"""Tells the firmware where a level's values lie, and how its cells and anchors are placed."""

import itertools
from collections.abc import Sequence

from evkernels.errors import InvalidRequest
from evkernels.ops.box_decode.anchors import Anchors
from evkernels.ops.box_decode.descriptor import BoxField, BoxLevel, Coding
from evkernels.ops.box_decode.matching import Level, MatchedHeads
from evkernels.ops.box_decode.parameters import BoxDecode
from evkernels.ops.box_decode.profiles import Profile
from evkernels.ops.heads import HeadRole
from evkernels.ops.rules import positive_float32

_FIELDS = {
    HeadRole.SIZE: "boxes",
    HeadRole.POSE: "extra",
    HeadRole.MASK_COEFFICIENTS: "extra",
}


def describe_levels(op: BoxDecode, profile: Profile, heads: MatchedHeads) -> tuple[BoxLevel, ...]:
    anchors = profile.anchors if op.anchors is None else _grouped(op.anchors, heads.levels)
    return tuple(
        BoxLevel(
            anchors=level.anchors,
            strides=_strides(op, profile, number, level),
            sizes=tuple(anchors[number]) if anchors else (),
            **_fields(profile, heads, level),
        )
        for number, level in enumerate(heads.levels)
    )


def _grouped(values: Sequence[float], levels: Sequence[Level]) -> Anchors:
    counts = [level.anchors for level in levels]
    if len(values) != 2 * sum(counts):
        raise InvalidRequest(
            "anchors",
            f"levels of {counts} anchors need {2 * sum(counts)} values, a width and a height for "
            f"each; got {len(values)}",
        )
    sides = [positive_float32(value, f"anchors[{at}]") for at, value in enumerate(values)]
    sizes = zip(sides[::2], sides[1::2], strict=True)
    return [list(itertools.islice(sizes, count)) for count in counts]


def _strides(op: BoxDecode, profile: Profile, number: int, level: Level) -> tuple[float, float]:
    """What the firmware multiplies by to get the model's pixels."""
    width, height = op.model_input_size
    if profile.strides:
        return profile.strides[number], profile.strides[number]
    if not profile.has_grid:
        return (width, height) if profile.is_normalised else (1, 1)
    if profile.coding is Coding.PROPOSALS:
        return width // level.columns, height // level.rows
    return width / level.columns, height / level.rows


def _fields(profile: Profile, heads: MatchedHeads, level: Level) -> dict[str, BoxField]:
    fields: dict[str, BoxField] = {}
    for role, index in level.inputs.items():
        steps = (1, level.anchors) if profile.anchors_take_turns else (heads.values(role), 1)
        firsts = {_FIELDS.get(role, role.value): 0}
        if role is HeadRole.PREDICTIONS:
            firsts = {"boxes": 0, "objectness": 4, "scores": heads.values(role) - heads.score_count}
        elif role is HeadRole.SCORES and heads.scores_hold_objectness:
            firsts = {"objectness": 0, "scores": 1}
        fields |= {name: BoxField(index, first, *steps) for name, first in firsts.items()}
    return fields
