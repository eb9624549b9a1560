"""Serialises what stages give.

A message is built as a list of parts, so that a tensor is not copied on its way to the link.
"""

import functools
import time
from typing import Any

from evkernels.spec import TensorSpec
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.preprocessing.model_input import Ready
from evrun.pipelines.classifications import Classifications, encode_classifications
from evrun.pipelines.detections import Detections, encode_detections
from evrun.v1 import pipeline_pb2 as pb
from evrun.v1 import tensor_pb2
from evrun.v1.pipeline_service_pb2 import WatchResponse
from evrun.v1.runtime_pb2 import Output
from evrun.wire.convert import encode, enum_number
from evrun.wire.records import length_head

Parts = list[bytes | memoryview]


def named_result(name: str, value: Any, device: str) -> Parts:
    """One of the `results` of an Observation."""
    message, rest = pb.StageResult(name=name, device=device), Parts()
    if isinstance(value, Ready):
        x, y, width, height = value.geometry.destination
        place = pb.Ready(destination=tensor_pb2.Rect(x=x, y=y, width=width, height=height))
        ready = [place.SerializeToString(), *_tensor(pb.Ready, value.tensor)]
        rest = _field(pb.StageResult.READY_FIELD_NUMBER, ready)
    elif isinstance(value, Result):
        outputs: Parts = [pb.Outputs(report=value._reply.report).SerializeToString()]
        for port, tensor in zip(value._ports, value, strict=True):
            output = [Output(port=port).SerializeToString(), *_tensor(Output, tensor)]
            outputs += _field(pb.Outputs.OUTPUTS_FIELD_NUMBER, output)
        rest = _field(pb.StageResult.OUTPUTS_FIELD_NUMBER, outputs)
    elif isinstance(value, bytes):
        rest = _field(pb.StageResult.JPEG_FIELD_NUMBER, [value])
    elif isinstance(value, Detections):
        message.detections.CopyFrom(encode_detections(value))
    elif isinstance(value, Classifications):
        message.classifications.CopyFrom(encode_classifications(value))
    return _field(pb.Observation.RESULTS_FIELD_NUMBER, [message.SerializeToString(), *rest])


def observation_of(
    frame: Frame, size: Size, discontinuity: bool, results: Parts, work_seconds: float
) -> Parts:
    """The field `observation` of a response. Every kind of response gives it the same number."""
    age = frame.age
    message = pb.Observation(
        id=frame.id,
        age_seconds=age,
        work_seconds=work_seconds,
        pts=frame.pts,
        width=size[0],
        height=size[1],
        discontinuity=discontinuity,
        is_damaged=frame.is_damaged,
    )
    message.format = enum_number(message, "format", frame.format)
    message.color_matrix = enum_number(message, "color_matrix", frame.color_matrix)
    message.time.FromMicroseconds(round((time.time() - age) * 1e6))
    return _field(WatchResponse.OBSERVATION_FIELD_NUMBER, [message.SerializeToString(), *results])


def _field(number: int, parts: Parts) -> Parts:
    return [length_head(number, sum(map(len, parts))), *parts]


def _tensor(kind: Any, tensor: Tensor) -> Parts:
    spec = _field(kind.SPEC_FIELD_NUMBER, [_serialised(tensor.spec)])
    return spec + _field(kind.DATA_FIELD_NUMBER, [tensor._storage.data])


@functools.lru_cache(maxsize=256)
def _serialised(spec: TensorSpec) -> bytes:
    return encode(spec, tensor_pb2.TensorSpec()).SerializeToString()
