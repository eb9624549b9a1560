"""Decides which frames are dropped.

A file loses no frame, because its decoder can wait. A camera cannot, so its oldest frames make way
wherever they queue: as packets for the decoder, as frames for the caller or its function, and as
results for the caller. Each of those queues asks the source's `DropPolicy`.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from evrun.media.frame import Frame
from evrun.media.video.stats import SourceCounters

T = TypeVar("T")

_LONGEST_LAG_SECONDS = 0.5
_MOST_PACKETS = 600
_MOST_PACKETS_BEFORE_KEY = 300  # some cameras flag no key frames
_LIVE_FRAMES = 2  # one more than the newest, so that a burst from the network costs nothing
_LEAST_RESULT_SECONDS = 0.02  # time for a caller that is already waiting to wake


class DropPolicy:
    """Deadlines are in `time.monotonic()`'s seconds, and are infinite without a `max_age`."""

    def __init__(self, is_live: bool, max_age: float | None) -> None:
        self.is_live = is_live
        self.max_age = max_age if is_live and max_age else math.inf

    def drops_waiting_packets(self, count: int, lag: float, is_key_next: bool) -> bool:
        """A decoder that has fallen behind starts afresh, at a key frame if one comes in time."""
        is_behind = lag > min(self.max_age, _LONGEST_LAG_SECONDS)
        return (is_behind and is_key_next) or count >= _MOST_PACKETS

    def waits_for_key(self, packets_dropped: int, is_key_next: bool) -> bool:
        """A decoder that starts afresh can do nothing with the packets before a key frame."""
        return not is_key_next and packets_dropped < _MOST_PACKETS_BEFORE_KEY

    def drops_oldest_frame(self, count: int) -> bool:
        return self.is_live and count > _LIVE_FRAMES

    def frame_deadline(self, frame: Frame) -> float:
        return frame.arrived + self.max_age

    def result_deadline(self, age_at_start: float) -> float:
        """The time that a frame spent in the function does not count towards its age."""
        return time.monotonic() + max(self.max_age - age_at_start, _LEAST_RESULT_SECONDS)


@dataclass(slots=True)
class _Queued(Generic[T]):
    frame: Frame
    value: T
    deadline: float


class FrameQueue(Generic[T]):
    """Frames that wait, each with a value and a deadline. It is not safe between threads.

    It counts the frames that it drops, and passes their `discontinuity` on to the next frame.
    `on_room` is called whenever a frame leaves.
    """

    def __init__(self, counters: SourceCounters, on_room: Callable[[], None]) -> None:
        self.is_after_gap = False  # marks the next frame that is put as a discontinuity
        self._counters = counters
        self._on_room = on_room
        self._entries: deque[_Queued[T]] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, frame: Frame, value: T, deadline: float) -> None:
        if self.is_after_gap:
            frame, self.is_after_gap = replace(frame, discontinuity=True), False
        for older in reversed(self._entries):  # none may outlast a newer frame
            if older.deadline <= deadline:
                break
            older.deadline = deadline
        self._entries.append(_Queued(frame, value, deadline))

    def take(self) -> tuple[Frame, T] | None:
        """The oldest frame that is still in time, and its value."""
        self.drop_expired()
        if not self._entries:
            return None
        self._on_room()
        oldest = self._entries.popleft()
        return oldest.frame, oldest.value

    def drop_expired(self) -> float:
        """Returns the next deadline."""
        while self._entries and self._entries[0].deadline < time.monotonic():
            self.drop_oldest()
        return self._entries[0].deadline if self._entries else math.inf

    def drop_oldest(self) -> None:
        dropped = self._entries.popleft().frame
        self._counters.count("dropped")
        self._on_room()
        if dropped.discontinuity and self._entries:
            self._entries[0].frame = replace(self._entries[0].frame, discontinuity=True)
        elif dropped.discontinuity:
            self.is_after_gap = True

    def drop_all(self) -> None:
        while self._entries:
            self.drop_oldest()
