"""What has become of a source's frames."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Protocol, cast

log = logging.getLogger("evrun.media")

_RATE_SECONDS = 2.0

Loss = Literal["dropped", "failed"]  # what a decoder gives in place of a picture


class _Losses(str):
    __slots__ = ("frames",)
    frames: int


def losses(kind: Loss, frames: int) -> Iterator[Loss]:
    """One item for them all, or none, so that a number in a message cannot cost that much work."""
    if frames:
        (many := _Losses(kind)).frames = frames
        yield cast(Loss, many)


def frames_in(loss: Loss) -> int:
    return getattr(loss, "frames", 1)


class Timed(Protocol):
    """A frame, or what a pipeline made of one. Both are dataclasses."""

    @property
    def arrived(self) -> float: ...
    @property
    def discontinuity(self) -> bool: ...


class State(StrEnum):
    CONNECTING = "connecting"
    RUNNING = "running"
    RETRYING = "retrying"
    ENDED = "ended"
    FAILED = "failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceStats:
    """A snapshot of what has become of one source's frames.

    Attributes:
        state: `connecting`, `running`, `retrying`, `ended` or `failed`.
        is_live: Whether the source is a camera, and not a file.
        sent: Frames that came from the source. After closing, it is `done + dropped + failed`.
        done: Frames that reached you.
        dropped: Frames that made way for newer ones, or were still waiting at the close.
        failed: Frames that could not be decoded, or for which the function raised.
        reconnects: How often frames came again after a stall or a lost connection.
        fps: Frames done a second, over two seconds, or over the last gap if that exceeds one.
        age: The last frame's age in seconds when it reached you, or `None` before the first.
        total_frames: How many frames a file says that it holds, or `None`. It may be an estimate.
        error: Why the state is `retrying` or `failed`.
    """

    state: State
    is_live: bool
    sent: int
    done: int
    dropped: int
    failed: int
    reconnects: int
    fps: float
    age: float | None
    total_frames: int | None
    error: str | None


class SourceCounters:
    """A source's running figures. Its decoder's thread and the event loop both write them."""

    def __init__(self, is_live: bool) -> None:
        self.state = State.CONNECTING
        self.error: str | None = None
        self.daemon_error: str | None = None
        self.reconnects = 0
        self.decode_seconds = 0.0
        self.total_frames: int | None = None
        self._is_live = is_live
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(("sent", "done", "dropped", "failed"), 0)
        self._age: float | None = None
        self._first_done: float | None = None
        self._recent: deque[float] = deque()
        self._last_two: deque[float] = deque(maxlen=2)

    def count(self, what: Loss | Literal["sent"], frames: int = 1) -> int:
        """Returns the count before these frames."""
        with self._lock:
            self._counts[what] += frames
            return self._counts[what] - frames

    def count_done(self, frame: Timed) -> None:
        now = time.monotonic()
        with self._lock:
            self._counts["done"] += 1
            self._age = now - frame.arrived
            self._last_two.append(now)
            if self._first_done is None:
                self._first_done = now
            else:
                self._recent.append(now)
            self._forget_before(now - _RATE_SECONDS)

    def snapshot(self) -> SourceStats:
        now = time.monotonic()
        with self._lock:
            awaits_daemon = self.daemon_error and self.state is State.RUNNING
            return SourceStats(
                state=State.RETRYING if awaits_daemon else self.state,
                is_live=self._is_live,
                **self._counts,
                reconnects=self.reconnects,
                fps=self._rate(now),
                age=self._age,
                total_frames=self.total_frames,
                error=self.error or self.daemon_error,
            )

    def _rate(self, now: float) -> float:
        if len(self._last_two) == 2:
            before, last = self._last_two
            # A slow model's rate would otherwise swing between zero and too much.
            if (gap := last - before) > _RATE_SECONDS / 2 and now - last < 2 * gap:
                return 1 / gap
        self._forget_before(now - _RATE_SECONDS)
        seconds = min(_RATE_SECONDS, now - (self._first_done or now))
        return len(self._recent) / seconds if seconds else 0.0

    def _forget_before(self, moment: float) -> None:
        while self._recent and self._recent[0] < moment:
            self._recent.popleft()
