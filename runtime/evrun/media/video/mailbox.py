"""Hands frames from a decoder's thread to the event loop."""

import asyncio
import contextlib
import dataclasses
import threading
from collections import deque
from collections.abc import Callable

from evrun.media.frame import Frame
from evrun.media.video.stats import Loss, Tally

_LIVE_FRAMES = 2  # one more than the newest, so that a burst from the network costs nothing
_FILE_FRAMES = 4


class Marks:
    """Passes a lost frame's discontinuity on to the next frame that is not lost."""

    def __init__(self) -> None:
        self._is_owed = False

    def lose(self, frame: Frame) -> None:
        self._is_owed |= frame.discontinuity

    def keep(self, frame: Frame) -> Frame:
        is_owed, self._is_owed = self._is_owed, False
        return dataclasses.replace(frame, discontinuity=True) if is_owed else frame


class Mailbox:
    """When it is full, a live source's oldest frame is dropped, and a file's decoder waits."""

    def __init__(self, tally: Tally, is_live: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._tally = tally
        self._is_live = is_live
        self._frames: deque[Frame] = deque()
        self._marks = Marks()
        self._has_room = threading.Condition()
        self._changed = asyncio.Event()
        self._is_awaited = False
        self._has_ended = False
        self._is_closed = False

    def put(self, make: Callable[..., Frame]) -> None:
        """`make` is given the frame's `id`. Once the mailbox is closed, nothing is counted."""
        with self._has_room:
            self._has_room.wait_for(lambda: self._is_live or len(self._frames) < _FILE_FRAMES)
            if self._is_closed:
                return
            self._frames.append(make(id=self._tally.next_id()))
            if self._is_live and len(self._frames) > _LIVE_FRAMES:
                self._drop_oldest()
            self._wake()

    def put_lost(self, outcome: Loss) -> None:
        """Counts a frame that was never decoded."""
        with self._has_room:
            if not self._is_closed:
                self._tally.next_id()
                self._tally.count(outcome)

    def end(self) -> None:
        with self._has_room:
            self._has_ended = True
            self._wake()

    def close(self) -> None:
        with self._has_room:
            self._is_closed = True
            while self._frames:
                self._drop_oldest()
            self._has_room.notify()
        self.end()

    async def take(self, max_age: float | None = None) -> Frame | None:
        """None at the end. Live frames older than `max_age` are dropped."""
        while True:
            with self._has_room:
                while max_age and self._frames and self._frames[0].age > max_age:
                    self._drop_oldest()
                if self._frames:
                    self._has_room.notify()
                    return self._marks.keep(self._frames.popleft())
                if self._has_ended:
                    return None
                self._is_awaited = True
                self._changed.clear()
            await self._changed.wait()

    def _drop_oldest(self) -> None:
        self._marks.lose(self._frames.popleft())
        self._tally.count("dropped")

    def _wake(self) -> None:
        if self._is_awaited:
            self._is_awaited = False
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._changed.set)
