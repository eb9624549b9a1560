"""One source's frames on their way through a pipeline's function."""

import asyncio
import inspect
import math
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from evrun.backoff import Backoff
from evrun.errors import ClientClosed, Error, Unavailable
from evrun.media.frame import Frame
from evrun.media.video.feed import Feed
from evrun.media.video.mailbox import Marks
from evrun.media.video.passwords import without_passwords
from evrun.media.video.source import is_live
from evrun.media.video.stats import log

T = TypeVar("T")
FrameFunction = Callable[[Frame], Awaitable[T]]

_LONGEST_BACKOFF_SECONDS = 2
_LEAST_WAIT_SECONDS = 0.02  # time for a consumer that is already waiting to wake
_COMPLAINT_SECONDS = 10


@dataclass(slots=True, eq=False)
class _Flight(Generic[T]):
    frame: Frame
    waited: float
    task: asyncio.Task[T]
    expires: float = math.inf
    timer: asyncio.TimerHandle | None = None


class Lane(Generic[T]):
    """A frame holds one of `in_flight` places from its start until its result is taken or lost."""

    def __init__(
        self,
        feed: Feed,
        function: FrameFunction[T],
        in_flight: int,
        changed: asyncio.Event,
    ) -> None:
        self.feed = feed
        self.fatal: BaseException | None = None
        self._function = function
        self._changed = changed
        self._places = asyncio.Semaphore(in_flight)
        self._running: deque[_Flight[T]] = deque()
        self._ready: deque[_Flight[T]] = deque()
        self._failed_marks = Marks()
        self._stale_marks = Marks()
        self._backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        self._complained = -math.inf
        self._starter = asyncio.create_task(self._start_frames())
        self._starter.add_done_callback(lambda _: changed.set())

    @property
    def has_ended(self) -> bool:
        return self._starter.done() and not (self._running or self._ready)

    def take(self) -> tuple[Frame, T] | None:
        # A consumer that blocks the loop holds up the timers too.
        while self._ready and self._ready[0].expires < time.monotonic():
            self._expire(self._ready[0])
        if not self._ready:
            return None
        flight = self._leave()
        self.feed.tally.count_done(flight.frame)
        return self._stale_marks.keep(flight.frame), flight.task.result()

    async def close(self) -> None:
        flights = [*self._running, *self._ready]
        self._running.clear()
        self._ready.clear()
        tasks = [self._starter, *(flight.task for flight in flights)]
        for task in tasks:
            task.cancel()
        for flight in flights:
            self.feed.tally.count("dropped")
            if flight.timer:
                flight.timer.cancel()
        await asyncio.gather(self.feed.close(), *tasks, return_exceptions=True)

    async def _start_frames(self) -> None:
        while await self._places.acquire():
            if not (frame := await self.feed.frames.take(self.feed.max_age)):
                return
            task = asyncio.create_task(self._call(frame))
            self._running.append(_Flight(frame, frame.age, task))
            task.add_done_callback(self._advance)

    async def _call(self, frame: Frame) -> T:
        """While the daemon is away, a file's frame waits for it, and a live one fails."""
        while True:
            try:
                outcome = self._function(frame)
                result: T = await outcome if inspect.isawaitable(outcome) else outcome
            except ClientClosed:
                raise
            except Unavailable as error:
                self._note_outage(error)
                await asyncio.sleep(self._backoff.seconds())
                if is_live(self.feed.source):
                    raise
            else:
                self._note_outage(None)
                return result

    def _note_outage(self, error: Unavailable | None) -> None:
        tally, name = self.feed.tally, self.feed.source.name
        if error and not tally.daemon_error:
            log.warning("%r is held up: %s; retrying", name, without_passwords(str(error)))
        elif tally.daemon_error and not error:
            log.info("%r has a daemon again", name)
            self._backoff.reset()
        tally.daemon_error = without_passwords(str(error)) if error else None

    def _advance(self, _: object) -> None:
        while self._running and self._running[0].task.done():
            flight = self._running.popleft()
            task = flight.task
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                self._fail(flight, error)
            else:
                self._offer(flight)
            self._changed.set()

    def _offer(self, flight: _Flight[T]) -> None:
        flight.frame = self._failed_marks.keep(flight.frame)
        self._ready.append(flight)
        if self.feed.max_age:
            seconds = max(self.feed.max_age - flight.waited, _LEAST_WAIT_SECONDS)
            flight.expires = time.monotonic() + seconds
            flight.timer = asyncio.get_running_loop().call_later(seconds, self._expire, flight)

    def _expire(self, stale: _Flight[T]) -> None:
        """Any result before it is of a frame that is older still."""
        while stale in self._ready:
            self._stale_marks.lose(self._leave().frame)
            self.feed.tally.count("dropped")
        self._changed.set()

    def _leave(self) -> _Flight[T]:
        flight = self._ready.popleft()
        if flight.timer:
            flight.timer.cancel()
            flight.timer = None  # it refers to the flight, whose pixels should go at once
        self._places.release()
        return flight

    def _fail(self, flight: _Flight[T], error: BaseException) -> None:
        frame = flight.frame
        self.feed.tally.count("failed")
        self._places.release()
        self._failed_marks.lose(frame)
        if isinstance(error, ClientClosed):
            self.fatal = error
        elif not isinstance(error, Unavailable) and (
            time.monotonic() - self._complained > _COMPLAINT_SECONDS
        ):
            self._complained = time.monotonic()
            log.warning("frame %d of %r failed: %s", frame.id, frame.source, _explain(error))


def _explain(error: BaseException) -> str:
    """A fault in the caller's own function comes with its traceback."""
    if isinstance(error, Error):
        return without_passwords(str(error))
    return without_passwords("".join(traceback.format_exception(error)).strip())
