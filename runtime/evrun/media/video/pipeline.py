"""Runs a function on the frames of many sources."""

import asyncio
import contextlib
import dataclasses
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Generic, Self, TypeVar

from evkernels.values import coercer
from evrun.errors import InvalidRequest, Unavailable
from evrun.media.frame import Frame
from evrun.media.video.feed import Feed, describe, positive_seconds
from evrun.media.video.lane import FrameFunction, Lane
from evrun.media.video.source import Source, SourceLike, as_source, is_live
from evrun.media.video.stats import SourceStats, State, log
from evrun.ops import ColorMatrix

T = TypeVar("T")

_MOST_IN_FLIGHT = 256
_BREATH_SHARE = 0.15
_LEAST_BREATH_SECONDS, _LONGEST_BREATH_SECONDS = 0.002, 0.1


class Results(Generic[T]):
    """An async iterator of (frame, result), from `process`. The sources take turns."""

    def __init__(self, lanes: Sequence[Lane[T]], changed: asyncio.Event, wait: bool) -> None:
        self._lanes = lanes
        self._turns = deque(lanes)  # those that have not ended, the longest unserved first
        self._changed = changed
        self._fatal: BaseException | None = None
        self._first_error: BaseException | None = None
        self._blocked_since: float | None = None
        self._watcher = asyncio.create_task(self._watch_first_attempts(wait))

    @property
    def stats(self) -> Mapping[str, SourceStats]:
        """A snapshot, by each source's name, in the order given."""
        return {lane.feed.source.name: lane.feed.tally.snapshot() for lane in self._lanes}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Frame, T]:
        await asyncio.sleep(self._breath())  # even of 0: results may always be ready
        while self._turns:
            self._changed.clear()
            for lane in list(self._turns):
                if fatal := self._fatal or lane.fatal:
                    raise fatal
                if result := lane.take():
                    self._turns.remove(lane)
                    self._turns.append(lane)
                    self._watch_for_blocking()
                    return result
                if lane.has_ended:
                    self._retire(lane)
            if self._turns:
                await self._changed.wait()
        if self._first_error:
            raise self._first_error
        raise StopAsyncIteration

    def _watch_for_blocking(self) -> None:
        self._blocked_since = time.monotonic()
        asyncio.get_running_loop().call_soon(setattr, self, "_blocked_since", None)

    def _breath(self) -> float:
        """A consumer that blocks the loop would leave live frames to grow old in mid-flight."""
        if self._blocked_since is None or not any(lane.feed.max_age for lane in self._turns):
            return 0
        seconds = _BREATH_SHARE * (time.monotonic() - self._blocked_since)
        return min(seconds, _LONGEST_BREATH_SECONDS) if seconds > _LEAST_BREATH_SECONDS else 0

    def _retire(self, lane: Lane[T]) -> None:
        self._turns.remove(lane)
        if not (error := lane.feed.error):
            lane.feed.tally.state = State.ENDED
            return
        if self._turns or self._first_error:  # it is raised much later, or never
            log.warning("%s", describe(error))
        self._first_error = self._first_error or error

    async def _watch_first_attempts(self, wait: bool) -> None:
        """A camera that is not there is a mistake, unless another source shows signs of life."""
        feeds = [lane.feed for lane in self._lanes]
        attempts = [asyncio.ensure_future(feed.first_failure()) for feed in feeds]
        unreported: list[Unavailable] = []
        try:
            for attempt in asyncio.as_completed(attempts):
                if isinstance(failure := await attempt, Unavailable):
                    unreported.append(failure)
                wait |= failure is None
                while wait and unreported:
                    log.warning("%s; retrying", unreported.pop(0))
        finally:
            for attempt in attempts:
                attempt.cancel()
        if unreported:
            self._fatal = unreported.pop()
            for failure in unreported:
                log.warning("%s", failure)
            self._changed.set()

    async def _close(self) -> None:
        self._turns.clear()
        self._first_error = None
        self._changed.set()
        self._watcher.cancel()
        closing = (lane.close() for lane in self._lanes)
        await asyncio.gather(self._watcher, *closing, return_exceptions=True)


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
    """Awaits `function(frame)` for up to `in_flight` frames of each source at a time.

    A live frame is dropped once it has waited `max_age` seconds, for its start and then for the
    consumer. The other arguments are `open_camera`'s.
    """
    named = distinctly_named(sources, color_matrix)
    if not callable(function):
        raise InvalidRequest("function", f"must be callable, got a {type(function).__name__}")
    if not 1 <= (in_flight := coercer(int)(in_flight, "in_flight")) <= _MOST_IN_FLIGHT:
        raise InvalidRequest("in_flight", f"must be from 1 to {_MOST_IN_FLIGHT}, got {in_flight}")
    max_age = None if max_age is None else positive_seconds(max_age, "max_age")
    timeout = positive_seconds(timeout, "timeout")

    async with contextlib.AsyncExitStack() as on_failure:
        feeds = [Feed(source, timeout, max_age) for source in named]
        on_failure.push_async_callback(_close_all, feeds)
        with contextlib.suppress(TimeoutError):  # a pipe or a hung disk must not hold up the rest
            async with asyncio.timeout(timeout):
                for feed in feeds:
                    if not is_live(feed.source) and (failure := await feed.first_failure()):
                        raise failure
        on_failure.pop_all()
    changed = asyncio.Event()
    results = Results([Lane(feed, function, in_flight, changed) for feed in feeds], changed, wait)
    try:
        yield results
    finally:
        await results._close()


async def _close_all(feeds: Sequence[Feed]) -> None:
    await asyncio.gather(*(feed.close() for feed in feeds))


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
