"""The packets of a live source that wait for its decoder."""

import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import av

_LONGEST_LAG_SECONDS = 0.5
_MOST_PACKETS = 600
_MOST_PACKETS_BEFORE_KEY = 300  # some cameras flag no key frames


class Arrival(NamedTuple):
    packet: "av.Packet[Any]"
    moment: float
    skipped: int  # packets that were dropped just before it


class Backlog:
    """A decoder that falls behind skips to the newest key frame. Left in the socket, the lag would
    grow unseen."""

    def __init__(self, max_age: float | None) -> None:
        self._longest_lag = min(max_age or math.inf, _LONGEST_LAG_SECONDS)
        self._arrivals: deque[Arrival] = deque()
        self._changed = threading.Condition()
        self._skipped = 0
        self._wait_for_key = _MOST_PACKETS_BEFORE_KEY
        self._has_started = False
        self._last_put = time.monotonic()
        self._end: BaseException | None = None

    @property
    def has_ended(self) -> bool:
        return self._end is not None

    def put(self, packet: "av.Packet[Any]", is_key: bool, due: float | None) -> None:
        """A packet that is `due` later counts as arriving then."""
        with self._changed:
            now = time.monotonic()
            self._last_put = max(self._last_put, due or now)
            is_behind = self._arrivals and now - self._arrivals[0].moment > self._longest_lag
            if (is_behind and is_key) or len(self._arrivals) >= _MOST_PACKETS:
                self._skipped += sum(1 + arrival.skipped for arrival in self._arrivals)
                self._arrivals.clear()
                self._wait_for_key = _MOST_PACKETS_BEFORE_KEY
            if self._wait_for_key and not is_key:
                self._wait_for_key -= 1
                self._skipped += self._has_started
                return
            self._arrivals.append(Arrival(packet, due or now, self._skipped))
            self._skipped, self._wait_for_key, self._has_started = 0, 0, True
            self._changed.notify()

    def excuse(self, seconds: float = 0) -> None:
        """Silence until `seconds` from now is no stall."""
        with self._changed:
            self._last_put = max(self._last_put, time.monotonic() + seconds)

    def abandon(self, cause: BaseException) -> None:
        with self._changed:
            self._arrivals.clear()
            self.end(cause)

    def end(self, cause: BaseException) -> None:
        with self._changed:
            self._end = self._end or cause
            self._changed.notify()

    def take(self, timeout: float) -> Arrival | None:
        """None once nothing has been put for `timeout` seconds. At the end, raises its cause."""
        with self._changed:
            while not self._arrivals or self._arrivals[0].moment > time.monotonic():
                if self._arrivals:
                    left = self._arrivals[0].moment - time.monotonic()
                elif self._end:
                    raise self._end
                elif (left := self._last_put + timeout - time.monotonic()) <= 0:
                    return None
                self._changed.wait(left)
            return self._arrivals.popleft()
