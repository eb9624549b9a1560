"""What a pipeline made of one frame."""

import base64
import dataclasses
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.geometry import Rect
from evkernels.spec import TensorSpec
from evrun.client.jobs import Result
from evrun.client.requests import PlanFacts
from evrun.client.tensor import Tensor
from evrun.media.geometry import Geometry
from evrun.media.preprocessing.model_input import Ready
from evrun.ops import ColorMatrix, InputFormat
from evrun.pipelines.classifications import Classifications, classifications_in
from evrun.pipelines.detections import Detections, detections_in
from evrun.v1 import pipeline_pb2 as pb
from evrun.v1 import session_pb2, tensor_pb2
from evrun.wire.convert import decode, enum_in


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Observation:
    """What a pipeline made of one frame. `observation["name"]` is that stage's result.

    `Detect` gives [`Detections`][evrun.Detections], `Classify` gives
    [`Classifications`][evrun.Classifications], an operation or a `Model` gives a
    [`Result`][evrun.Result], a `ModelInput` gives a `Ready`, and a `Preview` gives bytes. The
    result is `None` where the stage's `fps` skipped this frame.

    Attributes:
        camera: The camera's name. From `apply` it is the file's path, a `Frame`'s source, or empty.
        id: It rises within a camera. A gap is a frame that was dropped, failed or skipped by `fps`.
        time: When the frame reached the daemon's host, in UTC.
        pts: Seconds on the stream's own clock, or `None` if it has none.
        size: The frame's (width, height), which may change at any frame.
        format: How the decoder gave the pixels, such as `i420` or `rgb`.
        color_matrix: How their YUV became RGB.
        discontinuity: Whether frames were lost since the last observation, other than to keep up.
            Reset any tracker when it is set.
        is_damaged: Whether some of the frame's pixels may be wrong, as for a `Frame`.
        results: Each stage's result by its name, in order.
        devices: The devices that ran each stage, by its name, such as `"soft+neat"`. The text is
            empty for a stage that had no job.
        arrived: The moment of `time`, by this process's `time.monotonic()`. It is late by the
            result's time on the network.
    """

    camera: str
    id: int
    time: datetime
    pts: float | None
    size: tuple[int, int]
    format: InputFormat | None
    color_matrix: ColorMatrix | None
    discontinuity: bool
    is_damaged: bool
    results: Mapping[str, Any] = field(repr=False)
    devices: Mapping[str, str] = field(repr=False)
    arrived: float = field(repr=False)

    def __getitem__(self, stage: str) -> Any:
        if stage not in self.results:
            raise KeyError(f"no stage is named {stage!r}; there is {', '.join(self.results)}")
        return self.results[stage]

    @property
    def age(self) -> float:
        """Seconds since the frame reached the daemon's host."""
        return time.monotonic() - self.arrived

    def to_dict(self) -> dict[str, Any]:
        """Returns its fields in a form that `json.dumps` takes.

        Under `results`, detections and classifications are lists with an entry for each, an
        operation or a model has a list for each output, and a preview is in base64. A model's input
        has its shape, dtype and place on the canvas, but not its values.
        """
        return {
            "camera": self.camera,
            "id": self.id,
            "time": self.time.isoformat(),
            "pts": self.pts,
            "size": list(self.size),
            "discontinuity": self.discontinuity,
            "is_damaged": self.is_damaged,
            "results": {name: _plain(result) for name, result in self.results.items()},
            "devices": dict(self.devices),
        }


def observation_in(message: pb.Observation, camera: str) -> Observation:
    size = message.width, message.height
    return Observation(
        camera=camera,
        id=message.id,
        time=message.time.ToDatetime(UTC),
        pts=message.pts if message.HasField("pts") else None,
        size=size,
        format=enum_in(InputFormat, message, "format"),
        color_matrix=enum_in(ColorMatrix, message, "color_matrix"),
        discontinuity=message.discontinuity,
        is_damaged=message.is_damaged,
        results={result.name: _result_in(result, size) for result in message.results},
        devices={result.name: result.device for result in message.results},
        arrived=time.monotonic() - message.age_seconds,
    )


def _result_in(message: pb.StageResult, size: tuple[int, int]) -> Any:
    match message.WhichOneof("kind"):
        case "ready":
            tensor, place = _tensor_in(message.ready), message.ready.destination
            geometry = Geometry(
                source_size=size,
                source_roi=Rect(0, 0, *size),
                canvas_size=(tensor.shape[-2], tensor.shape[-3]),
                destination=Rect(place.x, place.y, place.width, place.height),
            )
            return Ready(tensor, geometry)
        case "outputs":
            outputs = message.outputs.outputs
            ports, reply = tuple(o.port for o in outputs), message.outputs.report
            facts, completed = PlanFacts(None, (None,)), session_pb2.Completed(report=reply)
            return Result(ports, facts, [*map(_tensor_in, outputs)], completed)
        case "jpeg":
            return message.jpeg
        case "detections":
            return detections_in(message.detections, size)
        case "classifications":
            return classifications_in(message.classifications)
    return None


def _tensor_in(message: Any) -> Tensor:
    """It can be written to, as the results of `run` can."""
    return Tensor(_spec_in(message.spec.SerializeToString()), bytearray(message.data))


@functools.lru_cache(maxsize=256)
def _spec_in(data: bytes) -> TensorSpec:
    return decode(TensorSpec, tensor_pb2.TensorSpec.FromString(data), strict=False)


def _plain(result: Any) -> Any:
    if isinstance(result, Ready):
        return {
            "shape": list(result.array.shape),
            "dtype": str(result.tensor.spec.dtype),
            "destination": dataclasses.asdict(result.geometry.destination),
        }
    if isinstance(result, Result):
        return {port: _numbers(np.asarray(result[port])) for port in result._ports}
    if isinstance(result, Detections | Classifications):
        return result.to_list()
    return None if result is None else base64.b64encode(result).decode()


def _numbers(values: NDArray[Any]) -> Any:
    """JSON has no NaN and no infinity."""
    is_finite = np.isfinite(values)
    return (values if is_finite.all() else np.where(is_finite, values, np.array(None))).tolist()
