"""What a stage needs to know of a model: how to feed it, and what its outputs mean."""

import functools
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction

from evkernels.ops.box_decode.parameters import BoxProfile, BoxTask, ScoreActivation
from evrun.media.geometry import Size, positive_size
from evrun.media.preprocessing.model_input import ModelInput, aspect_fraction
from evrun.media.preprocessing.side_limits import SideLimits, size_within


class Task(StrEnum):
    """What a model does. Only `stages.Model` can run one whose task is `"other"`."""

    DETECT = "detect"
    POSE = "pose"
    SEGMENT = "segment"
    CLASSIFY = "classify"
    OTHER = "other"


BOX_TASKS = {
    Task.DETECT: BoxTask.DETECTION,
    Task.POSE: BoxTask.POSE,
    Task.SEGMENT: BoxTask.SEGMENTATION,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """What a model's files say of it.

    Attributes:
        task: `detect`, `pose`, `segment`, `classify` or `other`.
        origin: Where this was read, in words.
        input: The model's input. With `side_limits`, it is that of a square image.
        side_limits: If the input's size follows the image, its `short` and `long` sides at most.
        image_port: The input that takes the image.
        mask_port: An input that says which pixels are real, and is filled with ones.
        labels: One for each class.
        heads: Output ports: a detector's in the order that BoxDecode takes them, a classifier's
            scores, or all of them for `other`.
        profile: A detector's family.
        iou: The family's threshold for suppression, or 0 for none.
        activation: What turns scores into probabilities. `None` leaves it to BoxDecode.
    """

    task: Task
    origin: str
    input: ModelInput
    side_limits: SideLimits | None = None
    image_port: str
    mask_port: str | None = None
    labels: tuple[str, ...] = ()
    heads: tuple[str, ...] = ()
    profile: BoxProfile | None = None
    iou: float = 0.0
    activation: ScoreActivation | None = None


def crop_input(recipe: Recipe) -> ModelInput | None:
    """The model's input if it is the same for every image, as a batch of crops needs."""
    return None if recipe.side_limits else recipe.input


def input_for(recipe: Recipe, source_size: Size, pixel_aspect: Fraction | float = 1) -> ModelInput:
    if not (limits := recipe.side_limits):
        return recipe.input
    sides = positive_size(source_size, "source_size")
    return _resized(recipe.input, size_within(limits, sides, aspect_fraction(pixel_aspect)))


@functools.lru_cache(maxsize=64)
def _resized(model: ModelInput, size: Size) -> ModelInput:
    return replace(model, size=size)
