"""Turns a pipeline into its message, and back."""

import functools
from typing import Any

from evkernels.errors import field_path, shown
from evkernels.ops import CONTRACTS
from evrun.errors import FieldError, InvalidRequest
from evrun.media.preprocessing.model_input import ModelInput
from evrun.models.messages import decode_model_input, encode_model_input
from evrun.pipelines.pipeline import MOST_STAGES, Pipeline, Stage, stage_of
from evrun.stages import Classify, Detect, Model, Preview
from evrun.v1 import pipeline_pb2 as pb
from evrun.wire.convert import decode_case, encode, require_known_fields
from evrun.wire.names import checked_name

_OPERATIONS = tuple(contract.parameters for contract in CONTRACTS)
_KINDS = [field.name for field in pb.Stage.DESCRIPTOR.oneofs_by_name["kind"].fields]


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
            entry.model_input.CopyFrom(encode_model_input(stage))
        elif isinstance(stage, Detect):
            entry.detect.CopyFrom(_encode_detect(stage))
        elif isinstance(stage, Classify | Model | Preview):
            encode(stage, getattr(entry, type(stage).__name__.lower()))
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
        raise InvalidRequest("", f"needs one of {', '.join(_KINDS)}")
    if kind == "operation":
        operation: Stage = decode_case(_OPERATIONS, entry.operation, "operation", strict=True)
        return operation
    if kind == "model_input":
        return decode_model_input(entry.model_input)
    require_known_fields(message := getattr(entry, kind))
    fields: dict[str, Any] = {
        field.name: value if isinstance(value, str | int | float) else tuple(value)
        for field, value in message.ListFields()
    }
    if classes := fields.pop("labels", ()) + fields.pop("class_ids", ()):
        fields["classes"] = classes
    return stage_of(kind, **fields)


def _encode_detect(stage: Detect) -> pb.Detect:
    classes: Any = stage.classes or ()
    return pb.Detect(
        **{name: getattr(stage, name) for name in ("model", "threshold", "iou", "track", "tiles")},
        labels=[each for each in classes if isinstance(each, str)],
        class_ids=[each for each in classes if isinstance(each, int)],
    )
