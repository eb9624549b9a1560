"""Holds a live source's packets between the thread that receives and the one that decodes."""

import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import av

from evrun.media.video.dropping import DropPolicy


class QueuedPacket(NamedTuple):
    packet: "av.Packet[Any]"
    arrived: float
    dropped_before: int  # packets


class PacketQueue:
    """Packets wait here and not in the socket, where a slow decoder's lag would grow unseen."""

    def __init__(self, policy: DropPolicy, most_bytes: float = math.inf) -> None:
        self._policy, self._most_bytes = policy, most_bytes
        self._nbytes = 0
        self._packets: deque[QueuedPacket] = deque()
        self._changed = threading.Condition()
        self._dropped = 0  # since the last packet that was queued
        self._before_key: int | None = 0  # packets so far, while a key frame is awaited
        self._has_started = False
        self._last_put = time.monotonic()
        self.end_cause: BaseException | None = None

    def put(self, packet: "av.Packet[Any]", is_key: bool, due: float | None) -> None:
        """A packet that is `due` later counts as arriving then."""
        with self._changed:
            now, packets, policy = time.monotonic(), self._packets, self._policy
            self._last_put = max(self._last_put, due or now)
            lag = now - packets[0].arrived if packets else 0
            is_full = self._nbytes > self._most_bytes
            if is_full or policy.drops_waiting_packets(len(packets), lag, is_key):
                self._dropped += sum(1 + waiting.dropped_before for waiting in packets)
                packets.clear()
                self._before_key = self._nbytes = 0
            if self._before_key is not None and policy.waits_for_key(self._before_key, is_key):
                self._before_key += 1
                self._dropped += self._has_started
                return
            packets.append(QueuedPacket(packet, due or now, self._dropped))
            self._nbytes += packet.size
            self._dropped, self._before_key, self._has_started = 0, None, True
            self._changed.notify()

    def count_dropped(self, packets: int) -> None:
        """For those that were left out before they came here."""
        with self._changed:
            self._dropped += packets

    def expect_silence(self, seconds: float = 0) -> None:
        """The time until `seconds` from now does not count towards a stall."""
        with self._changed:
            self._last_put = max(self._last_put, time.monotonic() + seconds)

    def abandon(self, cause: BaseException) -> None:
        with self._changed:
            self._packets.clear()
            self.end(cause)

    def end(self, cause: BaseException) -> None:
        with self._changed:
            self.end_cause = self.end_cause or cause
            self._changed.notify()

    def take(self, timeout: float) -> QueuedPacket | None:
        """None once nothing has been put for `timeout` seconds. At the end, raises its cause."""
        with self._changed:
            while not self._packets or self._packets[0].arrived > time.monotonic():
                if self._packets:
                    left = self._packets[0].arrived - time.monotonic()
                elif self.end_cause:
                    raise self.end_cause
                elif (left := self._last_put + timeout - time.monotonic()) <= 0:
                    return None
                self._changed.wait(left)
            self._nbytes -= self._packets[0].packet.size
            return self._packets.popleft()
