"""Matches the inputs to the profile's heads, checks their shapes and scales, and describes them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from evkernels.contract import Specs
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.operands.checks import either, positive_float32
from evkernels.operands.heads import (
    Head,
    HeadRole,
    HeadTensor,
    describe_head,
    is_one_image,
    require_fine_scale,
)
from evkernels.ops.box_decode import descriptor
from evkernels.ops.box_decode.descriptor import Background, BoxField, BoxLevel, Coding
from evkernels.ops.box_decode.parameters import BoxDecode, BoxTask, ScoreActivation
from evkernels.ops.box_decode.profiles import Anchors, Profile, full_name, range_text
from evkernels.pacing import paced

_BASIS = [descriptor.MASK_SIDE, descriptor.MASK_SIDE, descriptor.MASK_CHANNELS]
_PLANAR_BASIS = f"[{descriptor.MASK_CHANNELS}, H, W]"
_TASK_ROLES = {BoxTask.POSE: (HeadRole.POSE,), BoxTask.SEGMENTATION: (HeadRole.MASK_COEFFICIENTS,)}
# The field of BoxLevel that a head fills, where that is not the name of its role.
_FIELDS = {HeadRole.SIZE: "boxes", HeadRole.POSE: "extra", HeadRole.MASK_COEFFICIENTS: "extra"}

SCORING_ROLES = (HeadRole.SCORES, HeadRole.OBJECTNESS, HeadRole.PREDICTIONS)
# These may have any scale: a size can be thousands of cells, and a mask uses only a sum's sign.
_ANY_SCALE = (HeadRole.SIZE, HeadRole.MASK_COEFFICIENTS, HeadRole.MASK_BASIS)
_MAX_PROBABILITY = 1.05  # leaves room for quantization


@dataclass(frozen=True, slots=True)
class Level:
    inputs: dict[HeadRole, int]  # the index of each head
    rows: int
    columns: int
    anchors: int  # in a cell


def _has_one_stride(level: Level, width: int, height: int) -> bool:
    """Whether one stride gives both sides of the grid, however they were rounded."""
    return abs(level.columns * height - level.rows * width) < width + height


class MatchedHeads:
    """A request's inputs, once they are known to fit its profile."""

    def __init__(self, op: BoxDecode, profile: Profile, specs: Specs) -> None:
        self._op, self._profile, self._specs = op, profile, specs
        task_roles = _TASK_ROLES.get(BoxTask(op.task), ())
        self._roles = profile.roles if profile.is_export else (*profile.roles, *task_roles)
        # An export has its keypoints or coefficients at the end of its predictions.
        self._appended = task_roles if profile.is_export else ()
        self._has_any_anchors = profile.coding is Coding.CORNERS and not profile.is_list
        self._has_basis = op.task is BoxTask.SEGMENTATION
        self.score_count = 1 if profile.is_labelled else op.num_classes
        self.score_count += profile.background is Background.LAST
        self.scores_hold_objectness = False  # an early refusal reads this before it is known
        heads = self.named = self._named(self._default_heads())
        self._require_one_image(heads)
        if profile.is_labelled:
            self._require_exact_labels(heads)
        self.tensors: list[HeadTensor] = list(
            map(describe_head, paced(specs), heads, itertools.count())
        )
        self._indices = {(head.role, head.level): index for index, head in enumerate(heads)}
        self.basis = self._indices.get((HeadRole.MASK_BASIS, 0), 0)
        self.scores_hold_objectness = self._finds_objectness_in_scores()
        self.levels = list(map(self._level, range(max(head.level for head in heads) + 1)))
        if self._has_basis and profile.is_export:
            self._require_planar_basis()
        elif self._has_basis:
            self._require_shape(self.basis, "the mask_basis head", _BASIS)
        if profile.has_grid:
            self._require_finest_first()
        if profile.coding is not Coding.CORNERS and not profile.is_list:
            self._require_width_first()

    def values(self, role: HeadRole) -> int:
        """How many values each anchor has in the head of this role."""
        if role is HeadRole.PREDICTIONS:
            return sum(self.predictions().values())
        return {
            HeadRole.BOXES: 4 * descriptor.BINS if self._profile.coding is Coding.BINS else 4,
            HeadRole.SCORES: self.score_count + self.scores_hold_objectness,
            HeadRole.OBJECTNESS: 1,
            HeadRole.SIZE: 2,
            HeadRole.OFFSET: 2,
            HeadRole.POSE: 3 * descriptor.KEYPOINTS,
            HeadRole.MASK_COEFFICIENTS: descriptor.MASK_CHANNELS,
        }[role]

    def predictions(self) -> dict[str, int]:
        """The fields of a predictions head in their order, and how many values each has."""
        return {
            "boxes": 4,
            "objectness": self._profile.has_objectness,
            "scores": self.score_count,
            "label": self._profile.is_labelled,
            "extra": sum(map(self.values, self._appended)),
        }

    def _default_heads(self) -> list[Head]:
        levels, spare = divmod(len(self._specs) - self._has_basis, len(self._roles))
        if spare or levels not in self._profile.levels:
            raise self._shape_error(
                "inputs", f"the number of heads, {len(self._specs)}, does not fit"
            )
        heads = [Head(role, level) for level in range(levels) for role in self._roles]
        return [*heads, Head(HeadRole.MASK_BASIS)] if self._has_basis else heads

    def _named(self, defaults: list[Head]) -> list[Head]:
        heads = list(defaults if self._op.heads is None else self._op.heads)
        if len(heads) != len(defaults):
            raise InvalidRequest(
                "heads", f"must describe each of the {len(defaults)} inputs, got {len(heads)}"
            )
        given = [(head.role, head.level) for head in heads]
        wanted = [(head.role, head.level) for head in defaults]
        for index, (role, level) in enumerate(given):
            if (role, level) not in wanted or (role, level) in given[:index]:
                missing = either(f"{r} of level {n}" for r, n in wanted if (r, n) not in given)
                again = " again" if (role, level) in wanted else ""
                raise InvalidRequest(
                    f"heads[{index}]",
                    f"got {role} of level {level}{again}, and {self._op.profile} lacks {missing}",
                )
        return heads

    def _require_one_image(self, heads: Sequence[Head]) -> None:
        for index, (spec, head) in enumerate(zip(self._specs, heads, strict=True)):
            if not is_one_image(spec.shape):
                raise self._shape_error(
                    f"inputs[{index}].shape",
                    f"the {head.role} head must be one image's: three axes, none empty, with only "
                    f"ones before them; got {list(spec.shape)}",
                )

    def _require_exact_labels(self, heads: Sequence[Head]) -> None:
        for index, (spec, head) in enumerate(zip(self._specs, heads, strict=True)):
            if head.role is HeadRole.PREDICTIONS and spec.dtype is not DType.FLOAT32:
                raise InvalidRequest(
                    f"inputs[{index}].dtype",
                    f"must be float32 for {self._op.profile}, whose rows hold classes that "
                    f"rounding would change; got {spec.dtype}",
                )

    def _require_planar_basis(self) -> None:
        shape = self._specs[self.basis].shape
        if shape[-3] != descriptor.MASK_CHANNELS or max(shape[-2:]) > descriptor.MAX_BASIS_SIDE:
            raise self._shape_error(
                f"inputs[{self.basis}].shape",
                f"the mask_basis head must be {_PLANAR_BASIS}, with sides up to "
                f"{descriptor.MAX_BASIS_SIDE}; got {list(shape)}",
            )

    def _finds_objectness_in_scores(self) -> bool:
        if not self._has_any_anchors:
            return False
        channels = self.tensors[self._indices[HeadRole.SCORES, 0]].channels
        return bool(channels == self._cell_anchors(0) * (self.score_count + 1))

    def _cell_anchors(self, level: int) -> int:
        if self._has_any_anchors:
            channels: int = self.tensors[self._indices[HeadRole.BOXES, level]].channels
            return min(max(channels // 4, 1), descriptor.MAX_CELL_ANCHORS)
        anchors = self._profile.anchors
        return len(anchors[min(level, len(anchors) - 1)]) if anchors else 1

    def _level(self, level: int) -> Level:
        profile, anchors = self._profile, self._cell_anchors(level)
        inputs = {role: self._indices[role, level] for role in self._roles}
        rows, columns, channels = self._specs[inputs[self._roles[0]]].shape[-3:]
        if profile.grids:
            rows = columns = profile.grids[level]
        elif profile.is_list:
            rows, columns = 1, channels if profile.is_transposed else columns
        for role, index in inputs.items():
            shape = self._shape(rows, columns, anchors * self.values(role))
            self._require_shape(index, f"the {role} head of level {level}", shape)
        return Level(inputs, rows, columns, anchors)

    def _shape(self, rows: object, columns: object, channels: object) -> list[object]:
        return (
            [rows, channels, columns] if self._profile.is_transposed else [rows, columns, channels]
        )

    def _require_shape(self, index: int, what: str, expected: Sequence[object]) -> None:
        shape = self._specs[index].shape
        if list(shape[-3:]) == expected:
            return
        if self._profile.is_export and (others := self._other_exports(*shape[-2:])):
            problem = f"looks like {'; or like '.join(others)}"
        elif not self._profile.is_list and shape[-3] == expected[-1] != shape[-1]:
            problem = "looks like [1, C, H, W]; pass each head as array.transpose(0, 2, 3, 1)"
        else:
            problem = f"must be {expected}, got {list(shape)}"
        raise self._shape_error(f"inputs[{index}].shape", f"{what} {problem}")

    def _other_exports(self, rows: int, row: int) -> list[str]:
        """The other exports that have this shape. Several may fit."""
        extra = self.predictions()["extra"]
        plain = 4 + self._op.num_classes + extra
        exports = (
            (row == 6 + extra, "already decoded rows, for end_to_end_v1 or rt_detr_export_v1"),
            (row == plain + 1, "YOLOv5's [1, anchors, 5 + n], for yolov5_export_v1"),
            (rows == plain, "[1, 4 + n, anchors], for yolo_export_v1"),
            (
                row == plain,
                "an older export of RT-DETR, [1, queries, 4 + n]; export the model again"
                if self._profile.is_normalised
                else "[1, anchors, 4 + n], which needs array.transpose(0, 2, 1) and yolo_export_v1",
            ),
        )
        is_own = self.values(HeadRole.PREDICTIONS) == (rows if self._profile.is_transposed else row)
        return [] if is_own else [export for fits, export in exports if fits]

    def _require_finest_first(self) -> None:
        columns, rows = self._op.model_input_size
        for number, level in enumerate(self.levels):
            if level.rows > rows or level.columns > columns:
                bound = f"level {number - 1}'s" if number else "the model's input"
                raise InvalidRequest(
                    f"inputs[{level.inputs[self._roles[0]]}].shape",
                    f"levels go finest first, so level {number}'s grid must be no larger than "
                    f"{bound}, {columns}x{rows}; got {level.columns}x{level.rows}",
                )
            rows, columns = level.rows, level.columns

    def _require_width_first(self) -> None:
        size, finest = self._op.model_input_size, self.levels[0]
        if _has_one_stride(finest, *size[::-1]) and not _has_one_stride(finest, *size):
            raise InvalidRequest(
                "model_input_size",
                f"must be (width, height), and level 0 is {finest.columns} cells wide and "
                f"{finest.rows} high, unless its heads are [W, H, C]; got {size}",
            )

    def _shape_error(self, field: str, problem: str) -> InvalidRequest:
        op, shapes = (
            self._op,
            [str(list(spec.shape)) for spec in self._specs[: descriptor.MAX_HEADS + 1]],
        )
        given = ", ".join(shapes) + ", ..." * (len(self._specs) > len(shapes)) or "none"
        return InvalidRequest(
            field,
            f"{problem}. For {op.task} with num_classes={op.num_classes}, {full_name(op)} takes "
            f"{self._expected()}. The shapes given are {given}",
        )

    def _expected(self) -> str:
        """The shapes that the profile takes, in words."""
        profile = self._profile
        rows, columns = ("1", "N") if profile.is_list else ("H", "W")
        varies = self._has_any_anchors or profile.grids
        each = len(profile.anchors[0]) if profile.anchors else 1
        parts = []
        for role in self._roles:
            channels = f"{self.values(role)}A" if varies else each * self.values(role)
            shape = ", ".join(map(str, self._shape(rows, columns, channels)))
            parts.append(f"{role} [{shape}]")
        text = ", ".join(parts)
        if profile.levels != range(1, 2):
            text += f" for each of {range_text(profile.levels)} levels"
        if profile.grids:
            counts = [len(level) for level in profile.anchors]
            text += f", with sides {list(profile.grids)} and A {counts}"
        elif varies:
            text += f", with A up to {descriptor.MAX_CELL_ANCHORS}"
            text += ", and A more scores for objectness if any"
        elif profile.coding is Coding.YOLOV5 and self._op.anchors is None:
            text += " (other numbers need anchors=)"
        basis = _PLANAR_BASIS if profile.is_export else _BASIS
        return text + f", then mask_basis {basis}" * self._has_basis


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
    """Splits the flat parameter `anchors` into each level's (width, height) pairs."""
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
    """The factors that turn a level's x and y into the model's pixels."""
    width, height = op.model_input_size
    if profile.strides:
        return profile.strides[number], profile.strides[number]
    if not profile.has_grid:
        return (width, height) if profile.is_normalised else (1, 1)
    if profile.coding is Coding.PROPOSALS:
        return width // level.columns, height // level.rows
    return width / level.columns, height / level.rows


def _fields(profile: Profile, heads: MatchedHeads, level: Level) -> dict[str, BoxField]:
    """In which head, and at which channels, the firmware finds each kind of value."""
    fields: dict[str, BoxField] = {}
    for role, index in level.inputs.items():
        steps = (1, level.anchors) if profile.anchors_take_turns else (heads.values(role), 1)
        firsts = {_FIELDS.get(role, role.value): 0}
        if role is HeadRole.PREDICTIONS:
            counts = heads.predictions()
            firsts = dict(zip(counts, itertools.accumulate([0, *counts.values()]), strict=False))
        elif role is HeadRole.SCORES and heads.scores_hold_objectness:
            firsts = {"objectness": 0, "scores": 1}
        fields |= {name: BoxField(index, first, *steps) for name, first in firsts.items()}
    return fields


def require_fine_scales(op: BoxDecode, profile: Profile, heads: Sequence[Head]) -> None:
    are_pixels = not (profile.has_grid or profile.is_normalised)
    are_probabilities = (op.score_activation or profile.activations[0]) is ScoreActivation.IDENTITY
    for index, head in enumerate(heads):
        if head.role in SCORING_ROLES and are_probabilities:
            require_fine_scale(head, index, _MAX_PROBABILITY)
        elif head.role not in _ANY_SCALE and not (are_pixels and head.role is HeadRole.BOXES):
            require_fine_scale(head, index)


def known_activation(op: BoxDecode, heads: Sequence[Head]) -> ScoreActivation | str | None:
    """The activation that was asked for, or identity if a head is quantized as probabilities."""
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
    return (
        head.zero_point == -128 and head.scale is not None and 255 * head.scale <= _MAX_PROBABILITY
    )
