"""Turns a recipe and a model's input into their messages, and back."""

from typing import Any

from evkernels.dtypes import DType
from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.ops.box_decode.parameters import BoxProfile, ScoreActivation
from evrun.media.geometry import CropOrigin
from evrun.media.preprocessing.model_input import ModelInput, Resize, input_of
from evrun.media.preprocessing.side_limits import SideLimits
from evrun.models.recipe import Recipe, Task
from evrun.ops import Interpolation, OutputFormat
from evrun.v1 import pipeline_pb2, recipe_pb2
from evrun.wire.convert import decode_case, encode, enum_in, enum_number, require_known_fields

_ENUMS: dict[str, Any] = {
    "resize": Resize,
    "crop_origin": CropOrigin,
    "interpolation": Interpolation,
    "output_format": OutputFormat,
    "dtype": DType,
}
_AS_THEY_ARE = ("size", "crop_fraction", "mean", "std", "padding", "scale", "zero_point")
_PER_CHANNEL = ("mean", "std", "padding")
_LAYOUTS = (Contiguous, Strided, Planar, MlaTiled, MlaCBlocked)


def encode_model_input(model: ModelInput) -> pipeline_pb2.ModelInput:
    message = pipeline_pb2.ModelInput(**{field: getattr(model, field) for field in _AS_THEY_ARE})
    for field in _ENUMS:
        setattr(message, field, enum_number(message, field, getattr(model, field)))
    encode(model.layout, message.layout)
    return message


def decode_model_input(message: pipeline_pb2.ModelInput) -> ModelInput:
    require_known_fields(message)
    fields: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.name in _ENUMS:
            value = enum_in(_ENUMS[field.name], message, field.name)
        elif field.name == "layout":
            value = decode_case(_LAYOUTS, value, "layout", strict=True)
        elif not isinstance(value, str | int | float):
            value = value[0] if field.name in _PER_CHANNEL and len(value) == 1 else tuple(value)
        if value is not None:
            fields[field.name] = value
    return input_of(**fields)


def encode_recipe(recipe: Recipe) -> recipe_pb2.Recipe:
    message = recipe_pb2.Recipe(
        origin=recipe.origin,
        input=encode_model_input(recipe.input),
        image_port=recipe.image_port,
        mask_port=recipe.mask_port,
        labels=recipe.labels,
        heads=recipe.heads,
        iou=recipe.iou,
    )
    for field in ("task", "profile", "activation"):
        if member := getattr(recipe, field):
            setattr(message, field, enum_number(message, field, member))
    if recipe.side_limits:
        encode(recipe.side_limits, message.side_limits)
    return message


def recipe_in(message: recipe_pb2.Recipe) -> Recipe:
    limits = message.side_limits
    return Recipe(
        task=enum_in(Task, message, "task") or Task.OTHER,
        origin=message.origin,
        input=decode_model_input(message.input),
        side_limits=SideLimits(limits.short, limits.long) if limits.short else None,
        image_port=message.image_port,
        mask_port=message.mask_port or None,
        labels=tuple(message.labels),
        heads=tuple(message.heads),
        profile=enum_in(BoxProfile, message, "profile"),
        iou=message.iou,
        activation=enum_in(ScoreActivation, message, "activation"),
    )
