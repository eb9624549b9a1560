"""Runs the caller's function on one source's frames, a few at a time, and keeps their order."""

import asyncio
import inspect
import math
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from evrun.backoff import Backoff
from evrun.errors import ClientClosed, Error, SessionLost, Unavailable
from evrun.media.frame import Frame
from evrun.media.video.merging import Lane
from evrun.media.video.passwords import without_passwords
from evrun.media.video.reader import SourceReader
from evrun.media.video.stats import log

T = TypeVar("T")
FrameFunction = Callable[[Frame], Awaitable[T]]

_LONGEST_BACKOFF_SECONDS = 2
_MOST_SESSIONS_LOST = 10  # over one frame
_SECONDS_BETWEEN_LOGS = 10


class FrameWorker(Lane[Frame, T]):
    """A frame holds one of `in_flight` slots until its result is taken or dropped."""

    def __init__(self, reader: SourceReader, function: FrameFunction[T], in_flight: int) -> None:
        super().__init__(reader.source.name, reader.policy, reader.counters)
        self._reader = reader
        self._function = function
        self._slots = asyncio.Semaphore(in_flight)
        self._running: deque[tuple[asyncio.Task[T], Frame, float]] = deque()  # with its first age
        self._backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        self._last_logged = -math.inf
        self._starter = asyncio.create_task(self._start_frames())
        self._starter.add_done_callback(lambda _: self.changed.set())

    @property
    def has_ended(self) -> bool:
        return self._starter.done() and not (self._running or self.results)

    @property
    def error(self) -> BaseException | None:
        return self._reader.error

    async def first_failure(self) -> BaseException | None:
        return await self._reader.first_failure()

    def cancel(self) -> list[asyncio.Task[Any]]:
        tasks = [self._starter, *(task for task, _, _ in self._running)]
        for task in tasks:
            task.cancel()
        self.counters.count("dropped", len(self._running))
        self._running.clear()
        self.results.drop_all()
        self._drop_expired()  # to stop its timer
        return tasks

    def _on_room(self) -> None:
        self._slots.release()

    async def _start_frames(self) -> None:
        while await self._slots.acquire() and (frame := await self._reader.frames.take()):
            task = asyncio.create_task(self._call(frame))
            self._running.append((task, frame, frame.age))
            task.add_done_callback(self._collect)

    async def _call(self, frame: Frame) -> T:
        """While the daemon is away, a file's frame waits for it, and a live one fails.

        A daemon that answers, but loses every session, is not away: waiting would never end.
        """
        sessions_lost = 0
        while True:
            try:
                outcome = self._function(frame)
                result: T = await outcome if inspect.isawaitable(outcome) else outcome
            except ClientClosed:
                raise
            except Unavailable as error:
                sessions_lost += isinstance(error, SessionLost)
                if sessions_lost == _MOST_SESSIONS_LOST:
                    where = f"frame {frame.id} of {frame.source!r}"
                    self.fatal = Unavailable(f"{where} lost {sessions_lost} sessions: {error}")
                    raise
                self._note_daemon(without_passwords(str(error)))
                await asyncio.sleep(self._backoff.seconds())
                if self.policy.is_live:
                    raise
            else:
                self._note_daemon(None)
                self._backoff.reset()
                return result

    def _collect(self, _: object) -> None:
        """Queues the results of the calls that have ended, up to the first that has not."""
        while self._running and self._running[0][0].done():
            task, frame, age = self._running.popleft()
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                self._fail(frame, error)
            else:
                self.results.put(frame, task.result(), self.policy.result_deadline(age))
        self._drop_expired()

    def _fail(self, frame: Frame, error: BaseException) -> None:
        self.counters.count("failed")
        self._slots.release()
        self.results.is_after_gap |= frame.discontinuity
        is_log_due = time.monotonic() - self._last_logged > _SECONDS_BETWEEN_LOGS
        if isinstance(error, ClientClosed):
            self.fatal = error
        elif is_log_due and not isinstance(error, Unavailable):
            self._last_logged = time.monotonic()
            # A fault in the caller's own code comes with its traceback.
            lines = [str(error)] if isinstance(error, Error) else traceback.format_exception(error)
            reason = without_passwords("".join(lines).strip())
            log.warning("frame %d of %r failed: %s", frame.id, frame.source, reason)
