"""Runs a function on the frames of many sources."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Generic, Self, TypeVar

from evkernels.values import coercer
from evrun.errors import InvalidRequest, Unavailable
from evrun.media.frame import Frame
from evrun.media.video.reader import SourceReader, describe, positive_seconds
from evrun.media.video.source import Source, SourceLike, as_source, is_live
from evrun.media.video.stats import SourceStats, State, log
from evrun.media.video.worker import FrameFunction, FrameWorker
from evrun.ops import ColorMatrix

T = TypeVar("T")

_MOST_IN_FLIGHT = 256
_PAUSE_SHARE = 0.15
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.1


class Results(Generic[T]):
    """An async iterator of `(frame, result)`, from `process`.

    Results keep their order within a source, and the sources take turns. A source's final error is
    raised only once every other source has ended. `Unavailable` is raised at once if the client is
    closed, if the daemon loses ten sessions over one frame of a file, or if no source can be
    reached at first and `wait` is false.
    """

    def __init__(self, readers: Sequence[SourceReader]) -> None:
        self._readers = readers
        self._workers: deque[FrameWorker[T]] = deque()  # not yet ended; the next to be served first
        self._changed = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None
        self._fatal: BaseException | None = None
        self._first_error: BaseException | None = None
        self._blocked_since: float | None = None

    @property
    def stats(self) -> Mapping[str, SourceStats]:
        """A snapshot for each source, by name and in the order given, even after closing."""
        return {reader.source.name: reader.counters.snapshot() for reader in self._readers}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Frame, T]:
        await asyncio.sleep(self._pause_seconds())  # even for 0, so as not to starve other tasks
        while self._workers:
            self._changed.clear()
            for worker in list(self._workers):
                if fatal := self._fatal or worker.fatal:
                    raise fatal
                if result := worker.results.take():
                    worker.reader.counters.count_done(result[0])
                    self._workers.remove(worker)
                    self._workers.append(worker)
                    # This is cleared as soon as the caller lets the loop run.
                    self._blocked_since = time.monotonic()
                    asyncio.get_running_loop().call_soon(setattr, self, "_blocked_since", None)
                    return result
                if worker.has_ended:
                    self._retire(worker)
            if self._workers:
                await self._changed.wait()
        if self._first_error:
            raise self._first_error
        raise StopAsyncIteration

    def _pause_seconds(self) -> float:
        """After a caller has blocked the loop, live frames need time to finish before they age."""
        can_expire = (worker.reader.policy.max_age < math.inf for worker in self._workers)
        if self._blocked_since is None or not any(can_expire):
            return 0
        seconds = _PAUSE_SHARE * (time.monotonic() - self._blocked_since)
        return min(seconds, _LONGEST_PAUSE_SECONDS) if seconds > _LEAST_PAUSE_SECONDS else 0

    def _retire(self, worker: FrameWorker[T]) -> None:
        self._workers.remove(worker)
        if not (error := worker.reader.error):
            worker.reader.counters.state = State.ENDED
        elif self._workers or self._first_error:  # it is raised much later, or never
            log.warning("%s", describe(error))
        self._first_error = self._first_error or error

    def _start(self, function: FrameFunction[T], in_flight: int, wait: bool) -> None:
        self._workers += (FrameWorker(r, function, in_flight, self._changed) for r in self._readers)
        self._watcher = asyncio.create_task(self._watch_first_attempts(wait))

    async def _watch_first_attempts(self, wait: bool) -> None:
        """An unreachable camera is an error, unless `wait` is set or another source answers."""
        unreported: list[Unavailable] = []

        async def watch(reader: SourceReader) -> None:
            nonlocal wait
            if isinstance(failure := await reader.first_failure(), Unavailable):
                unreported.append(failure)
            wait |= failure is None
            while wait and unreported:
                log.warning("%s; retrying", unreported.pop(0))

        await asyncio.gather(*map(watch, self._readers))
        if unreported:
            self._fatal = unreported.pop()
            for failure in unreported:
                log.warning("%s", failure)
            self._changed.set()

    async def _close(self) -> None:
        """Everything is stopped before the first await, in case that is cancelled."""
        tasks = [task for worker in self._workers for task in worker.cancel()]
        if self._watcher and self._watcher.cancel():
            tasks.append(self._watcher)
        for reader in self._readers:
            reader.stop()
        self._workers.clear()
        self._first_error = None
        self._changed.set()
        await asyncio.gather(*tasks, *(r.close() for r in self._readers), return_exceptions=True)


@contextlib.asynccontextmanager
async def process(
    sources: Iterable[SourceLike] | SourceLike,
    function: FrameFunction[T],
    *,
    in_flight: int = 2,
    max_age: float | None = None,
    timeout: float = 5.0,
    color_matrix: ColorMatrix | str | None = None,
    wait: bool = False,
) -> AsyncIterator[Results[T]]:
    """Runs a function on the frames of one or more sources, for use in `async with`.

    A frame whose function raises is logged and counts as failed, and the stream goes on. If it
    raises `Unavailable`, as while the daemon restarts, a file's frame is tried again.

    Args:
        sources: Paths, URLs, V4L2 devices or `Source`s. A name that is repeated gets ` #2`.
        function: Awaited with each `Frame`. It runs on the event loop, so call a model through
            `asyncio.to_thread`.
        in_flight: For each source, how many frames may be in `function` or have a result that you
            have yet to take, from 1 to 256.
        max_age: A live frame is dropped once it has waited this many seconds, first for its start
            and then, as a result, for you. Time in `function` does not count. At most 86400.
        timeout: As for `open_camera`. Entering also waits at most this long for files to open.
        color_matrix: Overrides the colour tags of each source that has none of its own.
        wait: Whether to keep retrying even if no source can be reached at first.

    Yields:
        Each frame with its result.

    Raises:
        InvalidRequest: An argument is invalid, or a file is missing or has no video. A camera's
            errors, which `open_camera` lists, are raised by the iteration.
        Unsupported: PyAV is not installed.
    """
    named = distinctly_named(sources, color_matrix)
    if not callable(function):
        raise InvalidRequest("function", f"must be callable, got a {type(function).__name__}")
    if not 1 <= (in_flight := coercer(int)(in_flight, "in_flight")) <= _MOST_IN_FLIGHT:
        raise InvalidRequest("in_flight", f"must be from 1 to {_MOST_IN_FLIGHT}, got {in_flight}")
    max_age = None if max_age is None else positive_seconds(max_age, "max_age")
    timeout = positive_seconds(timeout, "timeout")

    readers = [SourceReader(source, timeout, max_age) for source in named]
    results = Results[T](readers)
    try:
        with contextlib.suppress(TimeoutError):  # a pipe or a hung disk must not hold up the rest
            async with asyncio.timeout(timeout):
                for reader in readers:
                    if not is_live(reader.source) and (failure := await reader.first_failure()):
                        raise failure
        results._start(function, in_flight, wait)
        yield results
    finally:
        await results._close()


def distinctly_named(
    sources: Iterable[SourceLike] | SourceLike, color_matrix: ColorMatrix | str | None
) -> list[Source]:
    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        sources = [sources]
    named: dict[str, Source] = {}
    for given in sources:
        source, copies = as_source(given, color_matrix), 1
        name = source.name
        while name in named:
            copies += 1
            name = f"{source.name} #{copies}"
        named[name] = dataclasses.replace(source, name=name)
    if not named:
        raise InvalidRequest("sources", "must name at least one source, got none")
    return list(named.values())
