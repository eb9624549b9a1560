"""What each profile means, as docs/reference/operations/box-profiles.md states it."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evkernels.errors import InvalidRequest
from evkernels.operands.checks import either
from evkernels.operands.heads import HeadRole
from evkernels.ops.box_decode.descriptor import MAX_CLASSES, MAX_LEVELS, Background, Coding, Extra
from evkernels.ops.box_decode.parameters import (
    BoxDecode,
    BoxProfile,
    BoxTask,
    ScoreActivation,
    SsdRecipe,
)

# Each level's anchors, as (width, height) in the model's pixels.
Size = tuple[float, float]
Anchors = Sequence[Sequence[Size]]

_YOLOV5_ANCHORS: Anchors = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_YOLOV7_ANCHORS: Anchors = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
_PYRAMID_SIDES = (32, 64, 128, 256, 512)


def _shape(side: float, ratio: float) -> Size:
    """The area of a square of this side, with width / height = ratio."""
    return side * math.sqrt(ratio), side / math.sqrt(ratio)


def _even(size: Size) -> Size:
    return 2 * round(size[0] / 2), 2 * round(size[1] / 2)


_EFFICIENTDET_ANCHORS: Anchors = [
    [
        (side * 2 ** (octave / 3) * across, side * 2 ** (octave / 3) * down)
        for octave in range(3)
        for across, down in ((1, 1), (1.4, 0.7), (0.7, 1.4))
    ]
    for side in _PYRAMID_SIDES
]
_RCNN_ANCHORS: Anchors = [
    [_even(_shape(side, ratio)) for ratio in (2, 1, 0.5)] for side in _PYRAMID_SIDES
]


def _mobile_sides(size: int) -> list[float]:
    return [size * scale for scale in (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1)]


def _classic_ssd_anchors(size: int, sides: Sequence[float], counts: Sequence[int]) -> Anchors:
    levels = []
    for (side, following), count in zip(itertools.pairwise(sides), counts, strict=True):
        wide, wider = _shape(side, 2), _shape(side, 3)
        between = _shape(math.sqrt(side * following), 1)
        sizes = [(side, side), between, wide, wide[::-1], wider, wider[::-1]]
        levels.append([(min(width, size), min(height, size)) for width, height in sizes[:count]])
    return levels


def _mobilenet_ssd_anchors(size: int) -> Anchors:
    finest, *sides = _mobile_sides(size)
    levels = [[_shape(0.1 * size, 1), _shape(finest, 2), _shape(finest, 0.5)]]
    for side, following in itertools.pairwise(sides):
        between = _shape(math.sqrt(side * following), 1)
        levels.append([*(_shape(side, ratio) for ratio in (1, 2, 0.5, 3, 0.3333)), between])
    return levels


_IDENTITY, _SIGMOID, _SOFTMAX = ScoreActivation
_ONE, _FIVE, _SIX = range(1, 2), range(5, 6), range(6, 7)


@dataclass(frozen=True, slots=True)
class Profile:
    """What the contract knows of a family of models, or of one SSD recipe."""

    coding: Coding
    roles: tuple[HeadRole, ...] = (HeadRole.BOXES, HeadRole.SCORES)
    activations: tuple[ScoreActivation, ...] = (_SIGMOID, _IDENTITY)  # the first is the default
    levels: range = range(1, MAX_LEVELS + 1)
    classes: range = range(1, MAX_CLASSES + 1)
    background: Background = Background.NONE
    anchors: Anchors = ()
    needs_nms: bool = True  # false if the family is trained to find each object once
    clips_before_nms: bool = False
    pose: Extra | None = None
    has_masks: bool = False
    is_y_first: bool = False
    is_transposed: bool = False
    is_list: bool = False  # its heads are lists, [1, N, C], and not grids
    is_normalised: bool = False  # box values are in 0..1
    has_objectness: bool = False
    is_labelled: bool = False  # an anchor has one score and then its class
    is_multi_label: bool = False  # an anchor may be reported under several classes
    # The rest are for SSD's recipes.
    model_side: int | None = None
    grids: Sequence[int] = ()
    strides: Sequence[int] = ()
    anchors_take_turns: bool = False  # value k of anchor a is channel k * A + a
    variances: tuple[float, float] = (1, 1)

    @property
    def has_grid(self) -> bool:
        """Whether a box depends on its cell."""
        return self.coding not in (Coding.CORNERS, Coding.CENTRES)

    @property
    def is_export(self) -> bool:
        """Whether one list holds all of an anchor's values, with any mask basis channels first."""
        return self.is_list and self.roles == (HeadRole.PREDICTIONS,)

    def has_task(self, task: BoxTask | str) -> bool:
        has = {BoxTask.POSE: self.pose is not None, BoxTask.SEGMENTATION: self.has_masks}
        return has.get(BoxTask(task), True)


_YOLOV5 = Profile(
    Coding.YOLOV5,
    (HeadRole.PREDICTIONS,),
    anchors=_YOLOV5_ANCHORS,
    has_masks=True,
    has_objectness=True,
)
_export = functools.partial(
    Profile, roles=(HeadRole.PREDICTIONS,), activations=(_IDENTITY,), levels=_ONE, is_list=True
)
_SSD = Profile(
    Coding.DELTAS,
    levels=_SIX,
    classes=range(2, MAX_CLASSES + 1),
    background=Background.FIRST,
    variances=(0.1, 0.2),
)
_PROFILES = {
    BoxProfile.YOLO_DFL_V1: Profile(Coding.BINS, pose=Extra.DOUBLED_POSE, has_masks=True),
    BoxProfile.YOLO26_V1: Profile(
        Coding.DISTANCES, needs_nms=False, pose=Extra.CENTRED_POSE, has_masks=True
    ),
    BoxProfile.YOLOV6_V1: Profile(Coding.DISTANCES),
    BoxProfile.YOLOV5_V1: _YOLOV5,
    BoxProfile.YOLOV7_V1: replace(_YOLOV5, anchors=_YOLOV7_ANCHORS),
    BoxProfile.YOLOX_V1: Profile(
        Coding.YOLOX, (HeadRole.BOXES, HeadRole.OBJECTNESS, HeadRole.SCORES), has_objectness=True
    ),
    BoxProfile.DECODED_V1: Profile(
        Coding.CORNERS, activations=(_IDENTITY, _SIGMOID, _SOFTMAX), has_masks=True
    ),
    BoxProfile.SSD_V1: _SSD,
    BoxProfile.EFFICIENTDET_V1: Profile(
        Coding.DELTAS,
        levels=_FIVE,
        anchors=_EFFICIENTDET_ANCHORS,
        clips_before_nms=True,
        is_y_first=True,
    ),
    BoxProfile.DETR_V1: Profile(
        Coding.CENTRES,
        activations=(_SOFTMAX, _IDENTITY),
        levels=_ONE,
        background=Background.LAST,
        needs_nms=False,
        is_list=True,
        is_normalised=True,
    ),
    BoxProfile.YOLO_EXPORT_V1: _export(
        Coding.CENTRES,
        activations=(_IDENTITY, _SIGMOID),
        pose=Extra.DECODED_POSE,
        has_masks=True,
        is_transposed=True,
    ),
    BoxProfile.YOLO_CENTER_V1: Profile(
        Coding.CENTRES, activations=(_IDENTITY, _SIGMOID), has_masks=True
    ),
    BoxProfile.CENTERNET_V1: Profile(
        Coding.PEAKS,
        (HeadRole.SCORES, HeadRole.SIZE, HeadRole.OFFSET),
        levels=_ONE,
        needs_nms=False,
    ),
    BoxProfile.RCNN_PROPOSALS_V1: Profile(
        Coding.PROPOSALS,
        levels=_FIVE,
        classes=_ONE,
        anchors=_RCNN_ANCHORS,
        clips_before_nms=True,
    ),
    BoxProfile.YOLOV5_EXPORT_V1: _export(Coding.CENTRES, has_masks=True, has_objectness=True),
    BoxProfile.END_TO_END_V1: _export(
        Coding.CORNERS, needs_nms=False, pose=Extra.DECODED_POSE, has_masks=True, is_labelled=True
    ),
    BoxProfile.RT_DETR_V1: Profile(
        Coding.CENTRES,
        levels=_ONE,
        needs_nms=False,
        is_list=True,
        is_normalised=True,
        is_multi_label=True,
    ),
    BoxProfile.RT_DETR_EXPORT_V1: _export(
        Coding.CENTRES, needs_nms=False, is_normalised=True, is_labelled=True
    ),
}

_softmax_ssd = functools.partial(replace, _SSD, activations=(_SOFTMAX, _IDENTITY))
_mobilenet = functools.partial(replace, _SSD, is_y_first=True)
_RECIPES = {
    SsdRecipe.SSD300: _softmax_ssd(
        model_side=300,
        grids=(38, 19, 10, 5, 3, 1),
        strides=(8, 16, 32, 64, 100, 300),
        anchors=_classic_ssd_anchors(300, (21, 45, 99, 153, 207, 261, 315), (4, 6, 6, 6, 4, 4)),
        anchors_take_turns=True,
    ),
    SsdRecipe.MOBILENET300: _mobilenet(
        model_side=300, grids=(19, 10, 5, 3, 2, 1), anchors=_mobilenet_ssd_anchors(300)
    ),
    SsdRecipe.MOBILENET320: _mobilenet(
        model_side=320, grids=(20, 10, 5, 3, 2, 1), anchors=_mobilenet_ssd_anchors(320)
    ),
    SsdRecipe.TORCHVISION_LITE320: _softmax_ssd(
        model_side=320,
        grids=(20, 10, 5, 3, 2, 1),
        anchors=_classic_ssd_anchors(320, _mobile_sides(320), (6,) * 6),
        clips_before_nms=True,
    ),
}


def profile_of(op: BoxDecode) -> Profile:
    """Refuses any parameter that the profile has no use for."""
    profile = _with_recipe(op)
    if not profile.has_task(op.task):
        able = either(name for name, other in _PROFILES.items() if other.has_task(op.task))
        raise InvalidRequest("task", f"{op.task} needs the profile {able}, got {op.profile}")
    if op.score_activation not in (None, *profile.activations):
        raise InvalidRequest(
            "score_activation",
            f"must be {either(profile.activations)} for {full_name(op)}, got {op.score_activation}",
        )
    if op.anchors is not None and not profile.anchors:
        raise InvalidRequest("anchors", f"{op.profile} has none, got {len(op.anchors)} values")
    if op.num_classes not in profile.classes:
        raise InvalidRequest(
            "num_classes",
            f"must be {range_text(profile.classes)} for {op.profile}, got {op.num_classes}",
        )
    if (side := profile.model_side) and op.model_input_size != (side, side):
        raise InvalidRequest(
            "model_input_size",
            f"must be {side, side} for {full_name(op)}, got {op.model_input_size}",
        )
    if profile.coding is Coding.YOLOV5 and op.anchors is None:
        return replace(profile, levels=range(3, 4))
    return profile


def _with_recipe(op: BoxDecode) -> Profile:
    if op.profile is BoxProfile.SSD_V1:
        if op.ssd_recipe is None:
            raise InvalidRequest("ssd_recipe", f"ssd_v1 needs {either(SsdRecipe)}, got None")
        return _RECIPES[SsdRecipe(op.ssd_recipe)]
    if op.ssd_recipe is not None:
        raise InvalidRequest(
            "ssd_recipe", f"is for ssd_v1 only, got {op.ssd_recipe} for {op.profile}"
        )
    return _PROFILES[BoxProfile(op.profile)]


def full_name(op: BoxDecode) -> str:
    return f"{op.profile} ({op.ssd_recipe})" if op.ssd_recipe else op.profile


def range_text(counts: range) -> str:
    return f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
