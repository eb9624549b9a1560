"""What has become of a source's frames."""

import logging
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from evrun.media.frame import Frame

log = logging.getLogger("evrun.media")

_RATE_SECONDS = 2.0

Loss = Literal["dropped", "failed"]


class State(StrEnum):
    CONNECTING = "connecting"
    RUNNING = "running"
    RETRYING = "retrying"
    ENDED = "ended"
    FAILED = "failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceStats:
    """Once the source is closed, `sent == done + dropped + failed`."""

    state: State
    is_live: bool
    sent: int
    """Frames that came from the source."""
    done: int
    """Those that reached the caller."""
    dropped: int
    failed: int
    reconnects: int
    fps: float
    """Frames done a second, over the last two seconds."""
    age: float | None
    """How old the last frame was when it reached the caller."""
    total_frames: int | None
    """What a file says that it holds. It may be an estimate."""
    error: str | None
    """What is wrong now: why the source or the daemon is being retried, or why it failed."""


class Tally:
    """A source's running figures. Its decoder's thread and the event loop both write them."""

    def __init__(self, is_live: bool) -> None:
        self.state = State.CONNECTING
        self.error: str | None = None
        self.daemon_error: str | None = None
        self.reconnects = 0
        self.total_frames: int | None = None
        self._is_live = is_live
        self._lock = threading.Lock()
        self._counts = Counter[str]()
        self._age: float | None = None
        self._first_done: float | None = None
        self._recent: deque[float] = deque()

    def next_id(self) -> int:
        with self._lock:
            self._counts["sent"] += 1
            return self._counts["sent"] - 1

    def count(self, outcome: Loss) -> None:
        with self._lock:
            self._counts[outcome] += 1

    def count_done(self, frame: Frame) -> None:
        now = time.monotonic()
        with self._lock:
            self._counts["done"] += 1
            self._age = now - frame.arrived
            if self._first_done is None:
                self._first_done = now
            else:
                self._recent.append(now)
            self._forget_before(now - _RATE_SECONDS)

    def snapshot(self) -> SourceStats:
        now = time.monotonic()
        with self._lock:
            self._forget_before(now - _RATE_SECONDS)
            span = min(_RATE_SECONDS, now - (self._first_done or now))
            is_held_up = self.daemon_error and self.state is State.RUNNING
            return SourceStats(
                state=State.RETRYING if is_held_up else self.state,
                is_live=self._is_live,
                sent=self._counts["sent"],
                done=self._counts["done"],
                dropped=self._counts["dropped"],
                failed=self._counts["failed"],
                reconnects=self.reconnects,
                fps=len(self._recent) / span if span else 0.0,
                age=self._age,
                total_frames=self.total_frames,
                error=self.error or self.daemon_error,
            )

    def _forget_before(self, moment: float) -> None:
        while self._recent and self._recent[0] < moment:
            self._recent.popleft()
