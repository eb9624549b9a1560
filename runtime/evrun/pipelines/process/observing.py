"""Runs a pipeline's stages on a frame or a photograph."""

import asyncio
import functools
import time
import traceback
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from google.protobuf.message import DecodeError

from evkernels.errors import field_path
from evrun.errors import DeviceFault, Error, FieldError, InvalidRequest, ResourceExhausted
from evrun.media.frame import Frame
from evrun.media.images.files import Photo
from evrun.media.preprocessing.image_input import image_input, luma_of
from evrun.media.preprocessing.model_input import ModelInput
from evrun.media.video.dropping import RateLimit
from evrun.pipelines.detections import Detections
from evrun.pipelines.pipeline import ModelStage, Pipeline, Stage, needed_by, result_bytes
from evrun.pipelines.process.daemon import Daemon, Guest, devices_used
from evrun.pipelines.process.detecting import Detector
from evrun.pipelines.process.drawing import Drawn
from evrun.pipelines.process.model_stages import Moment, TrackIds, Tracks, Worker, worker_for
from evrun.pipelines.process.preview import preview_of
from evrun.pipelines.process.results import Parts, named_result
from evrun.stages import Detect, Preview

Picture = Frame | Photo
PictureFor = Callable[[Stage], Picture]
T = TypeVar("T")

_DESCRIPTION_BYTES = 512  # of a stage's result, beside its values


class _Outcome(NamedTuple):
    value: Any
    key: Hashable = None  # equal for one frame only if the values are
    of: Detections | None = None  # whose objects its rows are
    device: str = ""


_Outcomes = Mapping[str, asyncio.Task[_Outcome]]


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
                task = self._tasks[key, guest.is_background] = asyncio.ensure_future(_noted(start))
                task.add_done_callback(functools.partial(_on_done, guest))
        value, devices = await asyncio.shield(cast(asyncio.Task[Any], self._find(key, guest)))
        devices_used.get().update(devices)
        return cast(T, value)

    def is_running(self, key: Hashable, guest: Guest) -> bool:
        return bool((task := self._find(key, guest)) and not task.done())

    def _find(self, key: Hashable, guest: Guest) -> asyncio.Task[Any] | None:
        """Only a background guest waits for a background guest's job."""
        return self._tasks.get((key, False)) or self._tasks.get((key, guest.is_background))


async def _noted(start: Callable[[], Awaitable[T]]) -> tuple[T, dict[str, None]]:
    devices_used.set(devices := dict[str, None]())
    return await start(), devices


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

    def __init__(self, guest: Guest, pipeline: Pipeline, track_ids: TrackIds) -> None:
        self.result_bytes = _result_bytes(pipeline)
        self._guest, self._client, self._stages = guest, guest.client, pipeline.stages
        self._seconds = {name: RecentMean() for name in self._stages}
        stages = self._stages.items()
        self._rates = {n: RateLimit(s.fps) for n, s in stages if isinstance(s, Preview)}
        self._tracks = {
            n: Tracks(s.threshold, track_ids)
            for n, s in stages
            if isinstance(s, Detect) and s.track
        }
        self._model_stages = {n: s for n, s in stages if isinstance(s, ModelStage)}
        self._workers: dict[str, Worker] = {}
        self.has_models = bool(self._model_stages)

    async def find_models(self, daemon: Daemon, order: int) -> None:
        """Refuses a stage that its model does not suit."""
        workers = {}
        for name, stage in self._model_stages.items():
            try:
                workers[name] = worker_for(await daemon.model(order, stage.model), stage)
            except FieldError as error:
                field = "model" if error.field == "name" else error.field
                raise type(error)(field_path(name, field), error.reason) from None
        self._workers = workers

    def figures(self) -> list[dict[str, Any]]:
        return [{"name": name, "seconds": mean.take()} for name, mean in self._seconds.items()]

    def can_share(self, computed: Computed) -> bool:
        """Whether one of its models is now running on that whole frame."""
        keys = (w if isinstance(w, Detector) else (w, None) for w in self._workers.values())
        return any(computed.is_running(key, self._guest) for key in keys)

    def pass_over(self, seconds: float) -> None:
        """Keeps the stages' rates in step, for a frame that is not observed again."""
        for rate in self._rates.values():
            rate.admits(seconds)

    async def observe(self, picture_for: PictureFor, computed: Computed, moment: Moment) -> Parts:
        """The `results` of an Observation. Call it in the frames' order."""
        skipped = {name for name, rate in self._rates.items() if not rate.admits(moment.seconds)}
        names = [name for name in self._stages if name not in skipped]
        tasks: dict[str, asyncio.Task[_Outcome]] = {}
        works = [self._timed(name, tasks, picture_for, computed, moment) for name in names]
        if len(works) == 1:
            outcomes = [await works[0]]
        else:
            tasks.update(zip(names, map(asyncio.create_task, works), strict=True))
            outcomes = await asyncio.gather(*tasks.values())
        made = dict.fromkeys(self._stages, _Outcome(None)) | dict(zip(names, outcomes, strict=True))
        return [part for name, o in made.items() for part in named_result(name, o.value, o.device)]

    async def _timed(
        self, name: str, tasks: _Outcomes, picture_for: PictureFor, computed: Computed, at: Moment
    ) -> _Outcome:
        """What a stage needs is awaited first, or it would keep a place from that work."""
        stage = self._stages[name]
        needs = [await tasks[earlier] for earlier in needed_by(stage)]
        started, picture = time.monotonic(), picture_for(stage)
        devices_used.set(devices := dict[str, None]())
        try:
            if worker := self._workers.get(name):
                outcome = await self._model_outcome(name, worker, picture, needs, computed, at)
            else:
                outcome = await self._outcome(stage, picture, needs, computed)
        except FieldError as error:
            raise type(error)(name, str(error)) from None
        except DeviceFault as error:
            model = f", with the model {stage.model!r}" if isinstance(stage, ModelStage) else ""
            raise DeviceFault(f"{name}{model}: {error}") from None
        self._seconds[name].add(time.monotonic() - started)
        return outcome._replace(device="+".join(devices))

    async def _outcome(
        self, stage: Any, picture: Picture, needs: list[_Outcome], computed: Computed
    ) -> _Outcome:
        key, client = stage, self._client
        start: Callable[[], Awaitable[Any]]
        if isinstance(stage, ModelInput):
            start = functools.partial(stage.preprocess, client, picture)
        elif isinstance(stage, Preview):
            key = stage.width, stage.quality, *(need.key for need in needs)
            drawn = [Drawn(need.value, need.of) for need in needs]
            start = functools.partial(preview_of, client, picture, stage, drawn)
        else:
            gray: Any = (source := image_input(picture)).planes[0]
            if gray.shape[-1] == 3:
                convert = functools.partial(asyncio.to_thread, luma_of, source)
                gray = await computed.once("luma", self._guest, convert)
            start = functools.partial(client.run, stage, gray)
        return _Outcome(await computed.once(key, self._guest, start), key)

    async def _model_outcome(
        self,
        name: str,
        worker: Worker,
        picture: Picture,
        needs: list[_Outcome],
        computed: Computed,
        moment: Moment,
    ) -> _Outcome:
        """Tracks are the watcher's own. Its crops are shared with all who kept the same boxes."""
        image = image_input(picture)
        if isinstance(worker, Detector):
            start = functools.partial(worker.detect, self._client, image)
            finding = computed.once(worker, self._guest, start)
            if not (tracks := self._tracks.get(name)):
                return _Outcome(await finding, worker)
            return _Outcome(await tracks.follow(finding, image.size, moment), tracks)
        objects: Detections | None = needs[0].value if needs else None
        key = worker, None if objects is None else objects.xyxy.tobytes()
        run = functools.partial(worker.run, self._client, image, objects)
        value = await computed.once(key, self._guest, run)
        return _Outcome(value, (worker, *(need.key for need in needs)), objects)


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


def _on_done(guest: Guest, task: asyncio.Task[Any]) -> None:
    guest.places.release()
    if not task.cancelled():
        task.exception()  # all who wanted it may have gone
