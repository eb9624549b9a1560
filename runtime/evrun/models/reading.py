"""Puts together what a model's files say. `file` is NAME.onnx or NAME/model.onnx in `folder`.

A refusal gives the cause and the way out, and no path outside the folder, since clients see it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evkernels.dtypes import DType
from evkernels.errors import field_path
from evkernels.ops.box_decode.parameters import BoxProfile
from evkernels.ops.infer.parameters import ModelPort
from evrun.errors import FieldError, InvalidRequest
from evrun.media.geometry import Size
from evrun.media.preprocessing.model_input import ModelInput, input_of
from evrun.models.advice import not_known
from evrun.models.facts import Facts
from evrun.models.hub import read_hub_files
from evrun.models.own_file import read_own_file
from evrun.models.ports import Feed, check_heads, feed_of, listed
from evrun.models.recipe import BOX_TASKS, Recipe, Task
from evrun.models.ultralytics import read_ultralytics

_USUAL_IOU = 0.45
# Where a family's own code has another. 0 is for those that find each object once.
_IOUS = {
    **dict.fromkeys(("yolo_dfl_v1", "yolo_export_v1", "yolo_center_v1"), 0.7),
    **dict.fromkeys(("detr_v1", "rt_detr_v1", "rt_detr_export_v1", "end_to_end_v1"), 0.0),
    **dict.fromkeys(("yolo26_v1", "centernet_v1"), 0.0),
    "efficientdet_v1": 0.5,
}
# The first needs a parameter that a recipe does not hold, and the second gives no objects.
_NOT_FOR_STAGES = (BoxProfile.SSD_V1, BoxProfile.RCNN_PROPOSALS_V1)
_FOR_DETECTORS = ("profile", "iou")
_FOR_CLASSES = ("labels", "heads", "activation")


class Limits(NamedTuple):
    timeout_seconds: float | None
    max_batch: int | None


def read_limits(file: Path, folder: Path) -> Limits:
    return Limits(*map(read_own_file(file, folder).values.get, Limits._fields))


def declared_size(file: Path, folder: Path, metadata: Mapping[str, str]) -> Size | None:
    """The width and height to give free axes. None if it is unknown, or follows the image."""
    own = read_own_file(file, folder)
    size: Size | None = _input_fields(_exporters(file, folder, metadata, (), own), own).get("size")
    return size


def read_recipe(
    file: Path,
    folder: Path,
    metadata: Mapping[str, str],
    inputs: Sequence[ModelPort],
    outputs: Sequence[ModelPort],
) -> Recipe:
    own = read_own_file(file, folder)
    found = _exporters(file, folder, metadata, outputs, own)
    values, fields = _values(found, own, outputs), _input_fields(found, own)
    try:
        feed = feed_of(inputs, values, fields.get("layout"))
        if "side_limits" not in fields and min(feed.sides) > 0:
            fields.setdefault("size", feed.sides)
        if missing := [*_missing_values(values), *_missing_fields(fields, feed.image.dtype)]:
            raise not_known(missing, found, own.origin, outputs)
        is_own = own.input or own.values.keys() - set(Limits._fields)
        origin = ", and ".join(filter(None, (found.origin, own.origin if is_own else "")))
        recipe = _recipe(origin, values, fields, feed, outputs)
        _refuse_unused(own, recipe.task)
        check_heads(recipe, outputs)
    except FieldError as error:
        if not error.field:
            raise
        raise InvalidRequest(error.field, f"{error.reason}. Set it in {own.origin}") from None
    return recipe


def _exporters(
    file: Path, folder: Path, metadata: Mapping[str, str], outputs: Sequence[ModelPort], own: Facts
) -> Facts:
    facts = read_ultralytics(metadata, outputs, own.values.get("profile"))
    if not facts and file.parent != folder:
        facts = read_hub_files(file.parent, outputs)
    return facts or Facts()


def _values(found: Facts, own: Facts, outputs: Sequence[ModelPort]) -> dict[str, Any]:
    values = dict(found.values)
    if own.values.get("profile", values.get("profile")) != values.get("profile"):
        values.pop("activation", None)  # it was the other family's
    if len(outputs) == 1:
        values["heads"] = (outputs[0].name,)
    return values | own.values


def _input_fields(found: Facts, own: Facts) -> dict[str, Any]:
    """NAME.toml's keys replace the exporter's, and with them those that no longer apply."""
    fields = dict(found.input)
    if "preset" in own.input:
        fields = {key: fields[key] for key in fields.keys() & {"size"}}
    if own.input.keys() & {"size", "side_limits"}:
        fields = {key: fields[key] for key in fields.keys() - {"size", "side_limits"}}
    if own.input.get("resize", "center_crop") != "center_crop":
        fields.pop("crop_fraction", None)
    return fields | own.input


def _missing_values(values: Mapping[str, Any]) -> list[str]:
    match values.get("task"):
        case Task.OTHER:
            needed: tuple[str, ...] = ()
        case Task.CLASSIFY | None:
            needed = ("task", *_FOR_CLASSES)
        case _:
            needed = ("labels", "profile", "heads")
    return [key for key in needed if key not in values]


def _missing_fields(fields: Mapping[str, Any], dtype: DType) -> list[str]:
    needed = [] if "side_limits" in fields else ["size"]
    if "preset" not in fields:
        needed += ["resize"] if dtype is DType.UINT8 else ["resize", "mean", "std"]
    if dtype is DType.INT8:
        needed += ["scale", "zero_point"]
    return [f"input.{key}" for key in needed if key not in fields]


def _recipe(
    origin: str,
    values: Mapping[str, Any],
    fields: Mapping[str, Any],
    feed: Feed,
    outputs: Sequence[ModelPort],
) -> Recipe:
    meaning: dict[str, Any] = {key: values.get(key) for key in _FOR_CLASSES}
    if (task := values["task"]) is Task.OTHER:
        meaning = {"heads": tuple(port.name for port in outputs)}
    elif task in BOX_TASKS:
        if (profile := values["profile"]) in _NOT_FOR_STAGES:
            raise InvalidRequest("profile", f"must be one that a stage decodes, not {profile}")
        meaning |= {"profile": profile, "iou": values.get("iou", _IOUS.get(profile, _USUAL_IOU))}
    return Recipe(
        task=task,
        origin=origin,
        input=_model_input(dict(fields), feed),
        side_limits=fields.get("side_limits"),
        image_port=feed.image.name,
        mask_port=feed.mask_port,
        **meaning,
    )


def _model_input(fields: dict[str, Any], feed: Feed) -> ModelInput:
    if limits := fields.pop("side_limits", None):
        fields["size"] = (limits.short, limits.short)
    sides = list(zip(feed.sides, fields["size"], strict=True))
    if any(fixed > 0 and (limits or fixed != wanted) for fixed, wanted in sides):
        fitting = [fixed if fixed > 0 else wanted for fixed, wanted in sides]
        got = "a size that follows the image" if limits else list(fields["size"])
        rule = f"must fit {listed([feed.image])}, as size = {fitting} under [input] does"
        raise InvalidRequest("input.size", f"{rule}; got {got}")
    try:
        return input_of(**fields | {"dtype": feed.image.dtype, "layout": feed.layout})
    except FieldError as error:
        raise InvalidRequest(field_path("input", error.field), error.reason) from None


def _refuse_unused(own: Facts, task: Task) -> None:
    """Whoever wrote such a key expects something of it."""
    unused = {Task.CLASSIFY: _FOR_DETECTORS, Task.OTHER: _FOR_DETECTORS + _FOR_CLASSES}
    for key in unused.get(task, ()):
        if key in own.values:
            raise InvalidRequest("", f"{own.origin}: {key} has no use with task {task}; remove it")
