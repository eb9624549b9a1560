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
from typing import Any, Generic, TypeVar, cast

from evkernels.values import coercer
from evrun.errors import InvalidRequest
from evrun.media.video.stats import SourceCounters, Timed

F = TypeVar("F", bound=Timed)
T = TypeVar("T")

_LONGEST_LAG_SECONDS = 0.5
_MOST_PACKETS = 600
_MOST_PACKETS_BEFORE_KEY = 300  # some cameras flag no key frames
_LIVE_FRAMES = 2  # one more than the newest, so that a burst from the network costs nothing
_COARSEST_CLOCK_SECONDS = 0.001  # Matroska rounds times to this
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

    def frame_deadline(self, frame: Timed) -> float:
        return frame.arrived + self.max_age

    def result_deadline(self, age_at_start: float) -> float:
        """The time that a frame spent in the function does not count towards its age."""
        return time.monotonic() + max(self.max_age - age_at_start, _LEAST_RESULT_SECONDS)


class RateLimit:
    """Lets through at most `fps` frames a second, on average.

    All limits share one grid of times, so those with the same rate choose the same frames.
    """

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._slot = -math.inf

    def admits(self, seconds: float) -> bool:
        if not self._fps:
            return True
        slot = (seconds + _COARSEST_CLOCK_SECONDS) * self._fps // 1
        if slot in (self._slot, self._slot - 1):
            return False
        # A frame that comes just late does not take the next one's turn.
        self._slot = slot - 1 if slot == self._slot + 2 else slot
        return True


def checked_fps(value: object) -> float | None:
    fps: float | None = coercer(float | None)(value, "fps")
    if fps is not None and not 0.001 <= fps <= 10_000:
        raise InvalidRequest("fps", f"must be from 0.001 to 10000, got {fps}")
    return fps


@dataclass(slots=True)
class _Queued(Generic[F, T]):
    frame: F
    value: T
    deadline: float


class FrameQueue(Generic[F, T]):
    """Frames that wait, each with a value and a deadline. It is not safe between threads.

    It counts the frames that it drops, and passes their `discontinuity` on to the next frame.
    `on_room` is called whenever a frame leaves.
    """

    def __init__(self, counters: SourceCounters, on_room: Callable[[], None]) -> None:
        self.is_after_gap = False  # marks the next frame that is put as a discontinuity
        self._counters = counters
        self._on_room = on_room
        self._entries: deque[_Queued[F, T]] = deque()

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, frame: F, value: T, deadline: float) -> None:
        if self.is_after_gap:
            frame, self.is_after_gap = _after_gap(frame), False
        for older in reversed(self._entries):  # none may outlast a newer frame
            if older.deadline <= deadline:
                break
            older.deadline = deadline
        self._entries.append(_Queued(frame, value, deadline))

    def take(self) -> tuple[F, T] | None:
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
            self._entries[0].frame = _after_gap(self._entries[0].frame)
        elif dropped.discontinuity:
            self.is_after_gap = True

    def drop_all(self) -> None:
        while self._entries:
            self.drop_oldest()


def _after_gap(frame: F) -> F:
    return cast(F, replace(cast(Any, frame), discontinuity=True))
