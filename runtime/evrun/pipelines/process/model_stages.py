"""Matches a stage with its model, and keeps a watcher's tracks."""

import asyncio
import dataclasses
import functools
from collections.abc import Awaitable, Iterator
from typing import NamedTuple, Self

import numpy as np

from evrun.errors import InvalidRequest
from evrun.media.geometry import Size
from evrun.models.info import model_info_in
from evrun.models.recipe import BOX_TASKS, Task
from evrun.pipelines.detections import Detections
from evrun.pipelines.pipeline import ModelStage
from evrun.pipelines.process.classifying import Classifier, Outputs
from evrun.pipelines.process.detecting import Detector
from evrun.pipelines.process.tracking import ByteTrack
from evrun.stages import Classify, Detect, Model
from evrun.v1.pipeline_service_pb2 import ModelInfo

Worker = Detector | Classifier | Outputs

_STAGES = dict.fromkeys(BOX_TASKS, Detect) | {Task.CLASSIFY: Classify, Task.OTHER: Model}


def worker_for(model: bytes, stage: ModelStage) -> Worker:
    """Stages that can share their work get the same one. `model` is a ModelInfo message."""
    if isinstance(stage, Detect) and stage.track:
        least = ByteTrack.least_score(stage.threshold)
        stage = dataclasses.replace(stage, threshold=least, track=False)
    elif not isinstance(stage, Detect) and stage.of:
        stage = dataclasses.replace(stage, of="objects")
    return _worker(model, stage)


@functools.lru_cache(maxsize=64)
def _worker(model: bytes, stage: ModelStage) -> Worker:
    info = model_info_in(ModelInfo.FromString(model))
    if not info.recipe:
        raise InvalidRequest("model", f"no stage can run {info.name!r}: {info.recipe_problem}")
    if isinstance(stage, Model):
        return Outputs(info, stage)
    if not isinstance(stage, fitting := _STAGES[info.recipe.task]):
        reason = f"the task of {info.name!r} is {info.recipe.task}"
        raise InvalidRequest("model", f"{reason}, so it needs a {fitting.__name__} stage")
    return Detector(info, stage) if isinstance(stage, Detect) else Classifier(info, stage)


class Moment(NamedTuple):
    seconds: float
    is_after_gap: bool = False


@dataclasses.dataclass
class TrackIds(Iterator[int]):
    last: int = 0
    step: int = 1

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        self.last += self.step
        return self.last


class Tracks:
    """Those of one stage, for one watcher of one camera."""

    def __init__(self, threshold: float, ids: TrackIds) -> None:
        self._tracker, self._size = ByteTrack(threshold, ids), (0, 0)
        self._in_order = asyncio.Lock()

    async def follow(
        self, finding: Awaitable[Detections], size: Size, moment: Moment
    ) -> Detections:
        """Frames are detected side by side, but are tracked in the order of these calls."""
        task = asyncio.ensure_future(finding)
        try:
            async with self._in_order:
                if moment.is_after_gap or size != self._size:
                    self._size = size
                    self._tracker.reset()
                found = await task
                ids = self._tracker.update(found.xyxy, found.scores, found.classes, moment.seconds)
        finally:
            task.cancel()
        return dataclasses.replace(found, track_ids=ids)._rows(np.flatnonzero(ids))
