"""Turns a pipeline into its message, and back."""

import functools
from typing import Any

from evkernels.dtypes import DType
from evkernels.errors import field_path, shown
from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.ops import CONTRACTS
from evrun.errors import FieldError, InvalidRequest
from evrun.media.geometry import CropOrigin
from evrun.media.preprocessing.model_input import ModelInput, Resize
from evrun.ops import Interpolation, OutputFormat
from evrun.pipelines.pipeline import MOST_STAGES, Pipeline, Stage, stage_of
from evrun.stages import Preview
from evrun.v1 import pipeline_pb2 as pb
from evrun.wire.convert import decode_case, encode, enum_in, enum_number, require_known_fields
from evrun.wire.names import checked_name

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
_OPERATIONS = tuple(contract.parameters for contract in CONTRACTS)


def pipeline_field(pipeline: Pipeline | str) -> dict[str, Any]:
    """What a request says of its pipeline."""
    if isinstance(pipeline, Pipeline):
        return {"pipeline": encode_pipeline(pipeline)}
    if isinstance(pipeline, str):
        return {"pipeline_name": checked_name(pipeline, "pipeline")}
    rule = "must be an evrun.Pipeline, or the name of one in the daemon's settings"
    raise InvalidRequest("pipeline", f"{rule}; got {shown(pipeline)}")


@functools.lru_cache(maxsize=64)
def encode_pipeline(pipeline: Pipeline) -> pb.Pipeline:
    message = pb.Pipeline()
    for name, stage in pipeline.stages.items():
        entry = message.stages.add(name=name)
        if isinstance(stage, ModelInput):
            fields = {field: getattr(stage, field) for field in _AS_THEY_ARE}
            for field in _ENUMS:
                fields[field] = enum_number(entry.model_input, field, getattr(stage, field))
            entry.model_input.CopyFrom(pb.ModelInput(**fields))
            encode(stage.layout, entry.model_input.layout)
        elif isinstance(stage, Preview):
            encode(stage, entry.preview)
        else:
            encode(stage, entry.operation)
    return message


@functools.lru_cache(maxsize=64)
def decode_pipeline(data: bytes) -> Pipeline:
    """From a client's bytes."""
    message, stages = pb.Pipeline.FromString(data), dict[str, Stage]()
    if (count := len(message.stages)) > MOST_STAGES:
        raise InvalidRequest("stages", f"must be from 1 to {MOST_STAGES}, got {count}")
    require_known_fields(message, "pipeline")
    for entry in message.stages:
        if (name := checked_name(entry.name, "stages.name")) in stages:
            raise InvalidRequest("stages.name", f"must all differ, got {name!r} twice")
        try:
            stages[name] = _decode_stage(entry)
        except FieldError as error:
            raise type(error)(field_path(name, error.field), error.reason) from None
    return Pipeline(**stages)


def _decode_stage(entry: pb.Stage) -> Stage:
    require_known_fields(entry)
    if not (kind := entry.WhichOneof("kind")):
        raise InvalidRequest("", "needs one of model_input, operation, preview")
    if kind == "operation":
        operation: Stage = decode_case(_OPERATIONS, entry.operation, "operation", strict=True)
        return operation
    require_known_fields(message := getattr(entry, kind))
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
    return stage_of(kind, **fields)
