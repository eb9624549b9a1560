"""Runs a pipeline on many photographs at once, and goes on after one that fails."""

import asyncio
import dataclasses
import itertools
import re
from collections import Counter, deque
from collections.abc import AsyncGenerator, Sequence

from evrun.backoff import Backoff
from evrun.cli.stream.display import Stats
from evrun.cli.stream.inputs import Photograph
from evrun.cli.stream.observers import Observer
from evrun.client.client import Client
from evrun.errors import ClientClosed, Error, FieldError, Unauthenticated, Unavailable
from evrun.media.video.stats import SourceCounters, State, log
from evrun.pipelines.observation import Observation

PIPELINE_NAME = "pipeline"

# The fields of refusals that no photograph is to blame for.
_OF_PIPELINE = re.compile(rf"{PIPELINE_NAME}|.+\.(model|classes|of|top)")
_LONGEST_BACKOFF_SECONDS = 2
_MOST_RETRIES = 3  # the photograph may be what ends the daemon's work


class Photographs:
    def __init__(self, photographs: Sequence[Photograph], client: Client, observer: Observer):
        self._photographs, self._client, self._observer = photographs, client, observer
        self._counters: dict[str, SourceCounters] = {}
        self._is_held_up = False
        for source, count in Counter(each.source for each in photographs).items():
            self._counters[source] = counters = SourceCounters(is_live=False)
            counters.state, counters.total_frames = State.RUNNING, count

    def stats(self) -> Stats:
        return {source: counters.snapshot() for source, counters in self._counters.items()}

    async def observed(self) -> AsyncGenerator[tuple[Photograph, Observation], None]:
        """In order. Closing it cancels those that were started ahead."""
        starts = (asyncio.create_task(self._apply(each)) for each in self._photographs)
        tasks = deque[asyncio.Task[Observation]]()
        try:
            for photograph in self._photographs:
                tasks += itertools.islice(starts, self._observer.photographs_ahead - len(tasks))
                await asyncio.wait([tasks[0]])
                if seen := self._count(photograph, tasks.popleft()):
                    yield photograph, seen
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _count(self, photograph: Photograph, task: asyncio.Task[Observation]) -> Observation | None:
        counters, seen = self._counters[photograph.source], None
        try:
            seen = dataclasses.replace(task.result(), id=photograph.id)
            counters.count_done(seen)
        except (ClientClosed, Unauthenticated):
            raise
        except Error as error:
            if isinstance(error, FieldError) and _OF_PIPELINE.fullmatch(error.field):
                raise
            counters.count("failed")
            if isinstance(error, FieldError) and error.field == "path":
                log.warning("%s", error.reason)
            else:
                log.warning("%r failed: %s", photograph.path, error)
        if counters.count("sent") + 1 == counters.total_frames:
            counters.state = State.ENDED
        return seen

    async def _apply(self, photograph: Photograph) -> Observation:
        for _ in range(_MOST_RETRIES):
            try:
                return await self._observer.apply(photograph)
            except ClientClosed:
                raise
            except Unavailable as error:
                await self._wait_for_daemon(photograph.source, error)
        return await self._observer.apply(photograph)

    async def _wait_for_daemon(self, source: str, error: Unavailable) -> None:
        if not self._is_held_up:
            log.warning("%r is held up: %s; retrying", source, error)
        self._is_held_up, backoff = True, Backoff(_LONGEST_BACKOFF_SECONDS)
        while True:
            await asyncio.sleep(backoff.seconds())
            try:
                await self._client.cameras()
                break
            except ClientClosed:
                raise
            except Unavailable:
                continue
        if self._is_held_up:
            log.info("%r has a daemon again", source)
        self._is_held_up = False
