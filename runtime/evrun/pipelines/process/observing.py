"""Runs a pipeline's stages on a frame or a photograph, and serialises their results.

A message is built as a list of parts, so that a tensor is not copied on its way to the link.
"""

import asyncio
import functools
import time
import traceback
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from google.protobuf.message import DecodeError

from evkernels.spec import TensorSpec
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.errors import Error, FieldError, InvalidRequest, ResourceExhausted
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.images.files import Photo
from evrun.media.preprocessing.image_input import image_input, luma_of
from evrun.media.preprocessing.model_input import ModelInput
from evrun.media.video.dropping import RateLimit
from evrun.pipelines.pipeline import GrayOperation, Pipeline, Stage, result_bytes
from evrun.pipelines.process.daemon import Guest
from evrun.pipelines.process.preview import preview_of
from evrun.stages import Preview
from evrun.v1 import pipeline_pb2 as pb
from evrun.v1 import tensor_pb2
from evrun.v1.pipeline_service_pb2 import WatchResponse
from evrun.v1.runtime_pb2 import Output
from evrun.wire.convert import encode, enum_number
from evrun.wire.records import length_head

Parts = list[bytes | memoryview]
Picture = Frame | Photo
PictureFor = Callable[[Stage], Picture]
T = TypeVar("T")

_DESCRIPTION_BYTES = 512  # of a stage's result, beside its values


class _Outcome(NamedTuple):
    parts: Parts  # of a StageResult, but for its name
    result: Result | None = None


class Computed:
    """What has been started for one frame, so that equal stages of several watchers run once."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[Hashable, bool], asyncio.Task[Any]] = {}

    async def once(self, key: Hashable, guest: Guest, start: Callable[[], Awaitable[T]]) -> T:
        """Nobody waits for a stage that another guest has no place for yet."""
        if not self._find(key, guest):
            await guest.places.acquire()
            if self._find(key, guest):
                guest.places.release()
            else:
                task = self._tasks[key, guest.is_background] = asyncio.ensure_future(start())
                task.add_done_callback(functools.partial(_on_done, guest))
        return await asyncio.shield(cast(asyncio.Task[T], self._find(key, guest)))

    def _find(self, key: Hashable, guest: Guest) -> asyncio.Task[Any] | None:
        """Only a background guest waits for a background guest's job."""
        return self._tasks.get((key, False)) or self._tasks.get((key, guest.is_background))


class RecentMean:
    def __init__(self) -> None:
        self._sum, self._count, self._mean = 0.0, 0, 0.0

    def add(self, value: float) -> None:
        self._sum, self._count = self._sum + value, self._count + 1

    def take(self) -> float:
        """Of the values since it was last taken. With none, it stays as it was."""
        if self._count:
            self._sum, self._count, self._mean = 0, 0, self._sum / self._count
        return self._mean


class Observer:
    """One watcher's or caller's use of a pipeline."""

    def __init__(self, guest: Guest, pipeline: Pipeline) -> None:
        self.result_bytes = _result_bytes(pipeline)
        self._guest, self._client, self._stages = guest, guest.client, pipeline.stages
        self._seconds = {name: RecentMean() for name in self._stages}
        previews = {n: s for n, s in self._stages.items() if isinstance(s, Preview)}
        self._rates = {name: RateLimit(preview.fps) for name, preview in previews.items()}

    def figures(self) -> list[dict[str, Any]]:
        return [{"name": name, "seconds": mean.take()} for name, mean in self._seconds.items()]

    def pass_over(self, seconds: float) -> None:
        """Keeps the stages' rates in step, for a frame that is not observed again."""
        for rate in self._rates.values():
            rate.admits(seconds)

    async def observe(self, picture_for: PictureFor, computed: Computed, seconds: float) -> Parts:
        """The `results` of an Observation. `seconds` is the frame's time."""
        skipped = {name for name, rate in self._rates.items() if not rate.admits(seconds)}
        works = [self._named(name, name in skipped, picture_for, computed) for name in self._stages]
        results = [await works[0]] if len(works) == 1 else await asyncio.gather(*works)
        return [part for parts in results for part in parts]

    async def _named(
        self, name: str, is_skipped: bool, picture_for: PictureFor, computed: Computed
    ) -> Parts:
        parts: Parts = [pb.StageResult(name=name).SerializeToString()]
        if not is_skipped:
            started, stage = time.monotonic(), self._stages[name]
            try:
                parts += (await self._outcome(stage, picture_for(stage), computed)).parts
            except FieldError as error:
                raise type(error)(name, str(error)) from None
            self._seconds[name].add(time.monotonic() - started)
        return _field(pb.Observation.RESULTS_FIELD_NUMBER, parts)

    async def _outcome(self, stage: Stage, picture: Picture, computed: Computed) -> _Outcome:
        """What a stage needs is awaited first, or it would keep a place from that work."""
        key: Hashable = stage
        if isinstance(stage, ModelInput):
            start = functools.partial(self._prepare, stage, picture)
        elif isinstance(stage, Preview):
            drawn = tuple(self._stages[name] for name in stage.draw or ())
            results = [(await self._outcome(each, picture, computed)).result for each in drawn]
            key = stage.width, stage.quality, drawn
            start = functools.partial(self._preview, stage, picture, [*filter(None, results)])
        else:
            gray: Any = (source := image_input(picture)).planes[0]
            if gray.shape[-1] == 3:
                convert = functools.partial(asyncio.to_thread, luma_of, source)
                gray = await computed.once("luma", self._guest, convert)
            start = functools.partial(self._operate, stage, gray)
        return await computed.once(key, self._guest, start)

    async def _prepare(self, model: ModelInput, picture: Picture) -> _Outcome:
        ready = await model.preprocess(self._client, picture)
        x, y, width, height = ready.geometry.destination
        rest = pb.Ready(destination=tensor_pb2.Rect(x=x, y=y, width=width, height=height))
        parts = [rest.SerializeToString(), *_tensor(pb.Ready, ready.tensor)]
        return _Outcome(_field(pb.StageResult.READY_FIELD_NUMBER, parts))

    async def _operate(self, op: GrayOperation, gray: Any) -> _Outcome:
        result = await self._client.run(op, gray)
        parts: Parts = [pb.Outputs(report=result._reply.report).SerializeToString()]
        for port in result._ports:
            output = [Output(port=port).SerializeToString(), *_tensor(Output, result[port])]
            parts += _field(pb.Outputs.OUTPUTS_FIELD_NUMBER, output)
        return _Outcome(_field(pb.StageResult.OUTPUTS_FIELD_NUMBER, parts), result)

    async def _preview(self, preview: Preview, picture: Picture, drawn: list[Result]) -> _Outcome:
        jpeg = await preview_of(self._client, picture, preview, drawn)
        return _Outcome(_field(pb.StageResult.JPEG_FIELD_NUMBER, [jpeg]))


def observation_of(frame: Frame, size: Size, discontinuity: bool, results: Parts) -> Parts:
    """The field `observation` of a response. Every kind of response gives it the same number."""
    age = frame.age
    message = pb.Observation(
        id=frame.id,
        age_seconds=age,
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


def as_error(failure: BaseException) -> Error:
    """Only evrun's own errors reach a client. Any other is for the daemon's log."""
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, DecodeError):
        return InvalidRequest("", "the message is not valid")
    if isinstance(failure, MemoryError):
        return ResourceExhausted("the daemon's host has run out of memory")
    traceback.print_exception(failure)
    return Error("the pipeline process failed; see the daemon's log")


@functools.lru_cache(maxsize=64)
def _result_bytes(pipeline: Pipeline) -> int:
    return sum(result_bytes(stage) + _DESCRIPTION_BYTES for stage in pipeline.stages.values())


def _field(number: int, parts: Parts) -> Parts:
    return [length_head(number, sum(map(len, parts))), *parts]


def _tensor(kind: Any, tensor: Tensor) -> Parts:
    spec = _field(kind.SPEC_FIELD_NUMBER, [_serialised(tensor.spec)])
    return spec + _field(kind.DATA_FIELD_NUMBER, [tensor._storage.data])


@functools.lru_cache(maxsize=256)
def _serialised(spec: TensorSpec) -> bytes:
    return encode(spec, tensor_pb2.TensorSpec()).SerializeToString()


def _on_done(guest: Guest, task: asyncio.Task[Any]) -> None:
    guest.places.release()
    if not task.cancelled():
        task.exception()  # all who wanted it may have gone
