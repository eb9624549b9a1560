"""Gives a caller the results of many sources, which take turns."""

import abc
import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from evkernels.values import coercer
from evrun.errors import InvalidRequest, Unavailable
from evrun.media.video.dropping import DropPolicy, FrameQueue
from evrun.media.video.source_thread import describe
from evrun.media.video.stats import SourceCounters, SourceStats, State, Timed, log

F = TypeVar("F", bound=Timed)
T = TypeVar("T")

_MOST_IN_FLIGHT = 256
_PAUSE_SHARE = 0.15
_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.1


class Lane(abc.ABC, Generic[F, T]):
    """One source's results, until the caller takes them."""

    def __init__(self, name: str, policy: DropPolicy, counters: SourceCounters) -> None:
        self.name, self.policy, self.counters = name, policy, counters
        self.results = FrameQueue[F, T](counters, self._on_room)
        self.fatal: BaseException | None = None  # an error that must end every lane
        self.changed = asyncio.Event()  # set whenever `results`, `has_ended` or `fatal` may have
        self._expiry: asyncio.TimerHandle | None = None

    @property
    @abc.abstractmethod
    def has_ended(self) -> bool: ...

    @property
    @abc.abstractmethod
    def error(self) -> BaseException | None:
        """What ended it."""

    @abc.abstractmethod
    async def first_failure(self) -> BaseException | None:
        """Waits for the first attempt to reach the source."""

    @abc.abstractmethod
    def cancel(self) -> list[asyncio.Task[Any]]:
        """Drops every frame that it holds. Returns the tasks to wait for."""

    @abc.abstractmethod
    def _on_room(self) -> None:
        """A result was taken or dropped."""

    def _drop_expired(self) -> None:
        """Also runs on a timer, so that a result that nobody takes makes room."""
        if self._expiry:
            self._expiry.cancel()
        if (seconds := self.results.drop_expired() - time.monotonic()) < math.inf:
            self._expiry = asyncio.get_running_loop().call_later(seconds, self._drop_expired)
        self.changed.set()

    def _note_daemon(self, error: str | None) -> None:
        """Logs the start and the end of each outage."""
        if error is not None and self.counters.daemon_error is None:
            log.warning("%r is held up: %s; retrying", self.name, error)
        elif error is None and self.counters.daemon_error is not None:
            log.info("%r has a daemon again", self.name)
        self.counters.daemon_error = error


class Merged(Generic[F, T]):
    """Make it before the lanes' tasks have had a turn."""

    def __init__(self, lanes: Sequence[Lane[F, T]], wait: bool) -> None:
        self._all = lanes
        self._lanes = deque(lanes)  # not yet ended; the next to be served first
        self._changed = asyncio.Event()
        for lane in lanes:
            lane.changed = self._changed
        self._fatal: BaseException | None = None
        self._first_error: BaseException | None = None
        self._blocked_since: float | None = None
        self._watcher = asyncio.create_task(self._watch_first_attempts(wait))

    @property
    def stats(self) -> Mapping[str, SourceStats]:
        """A snapshot for each source, by name and in the order given, even after closing."""
        return {lane.name: lane.counters.snapshot() for lane in self._all}

    async def _next(self) -> tuple[F, T]:
        await asyncio.sleep(self._pause_seconds())  # even for 0, so as not to starve other tasks
        while self._lanes:
            self._changed.clear()
            for lane in list(self._lanes):
                if fatal := self._fatal or lane.fatal:
                    raise fatal
                if result := lane.results.take():
                    lane.counters.count_done(result[0])
                    self._lanes.remove(lane)
                    self._lanes.append(lane)
                    # This is cleared as soon as the caller lets the loop run.
                    self._blocked_since = time.monotonic()
                    asyncio.get_running_loop().call_soon(setattr, self, "_blocked_since", None)
                    return result
                if lane.has_ended:
                    self._retire(lane)
            if self._lanes:
                await self._changed.wait()
        if self._first_error:
            raise self._first_error
        raise StopAsyncIteration

    def _pause_seconds(self) -> float:
        """After a caller has blocked the loop, live frames need time to finish before they age."""
        can_expire = (lane.policy.max_age < math.inf for lane in self._lanes)
        if self._blocked_since is None or not any(can_expire):
            return 0
        seconds = _PAUSE_SHARE * (time.monotonic() - self._blocked_since)
        return min(seconds, _LONGEST_PAUSE_SECONDS) if seconds > _LEAST_PAUSE_SECONDS else 0

    def _retire(self, lane: Lane[F, T]) -> None:
        self._lanes.remove(lane)
        if not (error := lane.error):
            lane.counters.state = State.ENDED
        elif self._lanes or self._first_error:  # it is raised much later, or never
            log.warning("%s", describe(error))
        self._first_error = self._first_error or error

    async def _watch_first_attempts(self, wait: bool) -> None:
        """An unreachable camera is an error, unless `wait` is set or another source answers."""
        unreported: list[Unavailable] = []

        async def watch(lane: Lane[F, T]) -> None:
            nonlocal wait
            if isinstance(failure := await lane.first_failure(), Unavailable):
                unreported.append(failure)
            wait |= failure is None
            while wait and unreported:
                log.warning("%s; retrying", unreported.pop(0))

        await asyncio.gather(*map(watch, self._all))
        if unreported:
            self._fatal = unreported.pop()
            for failure in unreported:
                log.warning("%s", failure)
            self._changed.set()

    def _cancel(self) -> list[asyncio.Task[Any]]:
        """Returns the tasks to wait for."""
        tasks = [task for lane in self._lanes for task in lane.cancel()]
        if self._watcher.cancel():
            tasks.append(self._watcher)
        self._lanes.clear()
        self._first_error = None
        self._changed.set()
        return tasks


def checked_in_flight(value: object) -> int:
    in_flight: int = coercer(int)(value, "in_flight")
    if not 1 <= in_flight <= _MOST_IN_FLIGHT:
        raise InvalidRequest("in_flight", f"must be from 1 to {_MOST_IN_FLIGHT}, got {in_flight}")
    return in_flight
