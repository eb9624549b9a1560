"""Where `evrun stream` decodes: on the daemon's host, or in this process."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from evrun import media
from evrun.cli.stream.display import Stats
from evrun.cli.stream.flags import SourceFlags
from evrun.cli.stream.inputs import Photograph
from evrun.cli.stream.recipes import FlagRecipe, Recipe
from evrun.client.client import Client
from evrun.media import Frame, ModelInput, Source
from evrun.media.preprocessing.image_input import image_input, luma_of
from evrun.ops import ColorMatrix, Histogram, InputFormat
from evrun.pipelines.observation import Observation

_MOST_AHEAD = 32  # more photographs than a client sends at once, so that a slow one idles no core


class Watch(NamedTuple):
    observations: AsyncIterator[Observation]
    stats: Callable[[], Stats]


class DaemonObserver:
    """Sends packets and encoded photographs."""

    photographs_ahead = _MOST_AHEAD

    def __init__(self, client: Client, recipe: Recipe, reading: SourceFlags) -> None:
        self._client, self._recipe, self._reading = client, recipe, reading

    @contextlib.asynccontextmanager
    async def watch(self, videos: Sequence[Source | str]) -> AsyncIterator[Watch]:
        options: dict[str, Any] = self._reading.watch_options() | {"fps": self._reading.fps}
        async with self._client.watch(self._recipe.pipeline(), videos, **options) as results:
            yield Watch(results, lambda: results.stats)

    async def apply(self, photograph: Photograph) -> Observation:
        pipeline = self._recipe.pipeline(photograph.id)
        return await self._client.apply(pipeline, photograph.path)


class OwnObserver:
    """For a private daemon, which has nobody to share a decoder with.

    It saves starting a pipeline process, and tensors come through shared memory instead of gRPC.
    """

    def __init__(
        self, client: Client, recipe: FlagRecipe, reading: SourceFlags, device: str
    ) -> None:
        self._device = device  # that serves ev74
        # Fewer on a small host, because each is held decoded.
        self.photographs_ahead = min(2 * len(os.sched_getaffinity(0)), _MOST_AHEAD)
        self._client, self._recipe, self._reading = client, recipe, reading

    @contextlib.asynccontextmanager
    async def watch(self, videos: Sequence[Source | str]) -> AsyncIterator[Watch]:
        async with media.process(videos, self._observe, **self._reading.watch_options()) as results:
            observations = (
                _observation(frame, made, self._device) async for frame, made in results
            )
            async with contextlib.aclosing(observations):
                yield Watch(observations, lambda: results.stats)

    async def apply(self, photograph: Photograph) -> Observation:
        frame = Frame(
            id=photograph.id,
            source=photograph.path,
            pts=None,
            planes=(await asyncio.to_thread(media.load_image, photograph.path),),
            format=InputFormat.RGB,
            color_matrix=ColorMatrix.BT601_FULL,
        )
        # From its path, a huge JPEG is reduced as it is decoded, as a daemon would do.
        path = photograph.path if image_input(frame).is_oversize else None
        return _observation(frame, await self._observe(frame, path), self._device)

    async def _observe(self, frame: Frame, path: str | None = None) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name, stage in self._recipe.pipeline(frame.id).stages.items():
            if isinstance(stage, ModelInput):
                results[name] = await stage.preprocess(self._client, path or frame)
            elif isinstance(stage, Histogram):
                if (gray := frame.planes[0]).shape[-1] == 3:
                    gray = await asyncio.to_thread(luma_of, image_input(frame))
                results[name] = await self._client.run(stage, gray)
        return results


Observer = DaemonObserver | OwnObserver


def _observation(frame: Frame, results: dict[str, Any], device: str) -> Observation:
    same = ("id", "pts", "size", "format", "color_matrix", "discontinuity", "is_damaged", "arrived")
    return Observation(
        camera=frame.source,
        time=datetime.fromtimestamp(time.time() - frame.age, UTC),
        results=results,
        devices=dict.fromkeys(results, device),
        **{name: getattr(frame, name) for name in same},
    )
