"""Checks what a model's files say against the ports that it really has."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.errors import FieldError, shown
from evkernels.ops.box_decode.parameters import BoxDecode
from evkernels.ops.infer.parameters import ModelPort
from evkernels.spec import TensorSpec
from evrun.errors import InvalidRequest
from evrun.media.geometry import Size
from evrun.models.recipe import BOX_TASKS, Recipe, Task

_MASK_PORT = "pixel_mask"  # transformers' name
_CHANNEL_AXES = {"chw": 1, "hwc": 3}
_IMAGE_DTYPES = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.UINT8, DType.INT8)
_SCORE_DTYPES = (DType.FLOAT32, DType.FLOAT16)
_MOST_SHOWN = 6
_ONLY_INFER = "so only ops.Infer can run this model"


class Feed(NamedTuple):
    """How a model takes an image."""

    image: ModelPort
    mask_port: str | None
    layout: str
    sides: Size  # -1 where it is free


def feed_of(inputs: Sequence[ModelPort], values: Mapping[str, Any], layout: str | None) -> Feed:
    names = [port.name for port in inputs]
    mask = values.get("mask_port", _MASK_PORT if _MASK_PORT in names else None)
    if mask is not None:
        ports_named([mask], inputs, "mask_port")
    if len(others := [port for port in inputs if port.name != mask]) != 1:
        rule = "a stage fills one image, and a mask_port with ones"
        raise InvalidRequest("", f"it takes {listed(inputs)}, but {rule}, {_ONLY_INFER}")
    (image,) = others
    shape = image.shape
    layouts = [name for name, at in _CHANNEL_AXES.items() if len(shape) == 4 and shape[at] == 3]
    if not layouts or image.dtype not in _IMAGE_DTYPES:
        rule = "a batch of colour images, [N, 3, H, W] or [N, H, W, 3], of floats or bytes"
        raise InvalidRequest("", f"its input {listed([image])} is not {rule}, {_ONLY_INFER}")
    if layout is None and len(layouts) == 1:
        (layout,) = layouts
    if layout is None or layout not in layouts:
        choices = " or ".join(f'"{name}"' for name in layouts)
        raise InvalidRequest("input.layout", f"must be {choices} for {listed([image])}")
    height, width = shape[2:] if layout == "chw" else shape[1:3]
    return Feed(image, mask, layout, (width, height))


def ports_named(names: Sequence[str], ports: Sequence[ModelPort], field: str) -> list[ModelPort]:
    by_name = {port.name: port for port in ports}
    if unknown := [name for name in names if name not in by_name]:
        raise InvalidRequest(field, f"must be among {listed(ports)}; got {shown(unknown[0])}")
    return [by_name[name] for name in names]


def check_heads(recipe: Recipe, outputs: Sequence[ModelPort]) -> None:
    heads = ports_named(recipe.heads, outputs, "heads")
    if recipe.task is Task.CLASSIFY:
        _check_scores(heads, len(recipe.labels))
    elif recipe.profile:
        op = BoxDecode(
            profile=recipe.profile,
            task=BOX_TASKS[recipe.task],
            num_classes=len(recipe.labels),
            model_input_size=recipe.input.size,
            original_image_size=recipe.input.size,
            resize="stretch",
            nms_iou_threshold=recipe.iou,
            score_activation=recipe.activation,
        )
        try:
            admit(Request(op, tuple(TensorSpec((1, *p.shape[1:]), p.dtype) for p in heads)))
        except FieldError as error:
            raise InvalidRequest(
                "labels, profile or heads",
                f"must be corrected: BoxDecode cannot {recipe.task} with {len(recipe.labels)} "
                f"labels as {recipe.profile} from {listed(heads)} ({error})",
            ) from None


def _check_scores(heads: Sequence[ModelPort], labels: int) -> None:
    shape = heads[0].shape if len(heads) == 1 else ()
    if len(shape) < 2 or math.prod(shape[2:]) != 1 or heads[0].dtype not in _SCORE_DTYPES:
        rule = "must be a classifier's one output of floats, [N, classes]"
        raise InvalidRequest("heads", f"{rule}; got {listed(heads) or 'none'}")
    if shape[1] != labels:
        rule = f"must be one for each of the {shape[1]} scores in {listed(heads)}"
        raise InvalidRequest("labels", f"{rule}; got {labels}")


def listed(ports: Sequence[ModelPort]) -> str:
    each = [f"{shown(p.name)} {p.dtype} {list(p.shape)}" for p in ports[:_MOST_SHOWN]]
    return ", ".join([*each, "..."] if len(ports) > _MOST_SHOWN else each)
