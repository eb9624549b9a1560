"""Makes a report for any number of readers, in a small part of the event loop's time."""

import asyncio
import math
from collections.abc import Callable, Iterable
from time import monotonic

from evrun.daemon.turns import Share, Turns

_REST_PER_SECOND = 19  # so that all its readers together have a twentieth of the loop
_MOST_REST_SECONDS = 0.25  # as a report that took longer was probably kept off the CPU
# An estimate of what sending it to one reader costs.
_SEND_SECONDS, _SEND_SECONDS_PER_BYTE = 0.0001, 1e-9


class PacedReport:
    """Readers get it one at a time, with a rest after each. Those who wait together share one."""

    def __init__(self, turns: Turns, pieces: Callable[[], Iterable[bytes]]) -> None:
        """Clients may have their turns between the `pieces`."""
        self._pieces = pieces
        self._share = Share(turns)
        self._lock = asyncio.Lock()
        self._latest = b""
        self._begun_at = self._rest_ends = -math.inf

    async def read(self) -> bytes:
        """It is never older than this call."""
        asked_at = monotonic()
        async with self._lock:
            if (rest := self._rest_ends - monotonic()) > 0:
                await asyncio.sleep(rest)
            seconds_before = self._share.seconds
            try:
                if self._begun_at <= asked_at:
                    await self._share.metered(self._make)
                return self._latest
            finally:  # a reader that hangs up has cost us too
                making = self._share.seconds - seconds_before
                sending = _SEND_SECONDS + _SEND_SECONDS_PER_BYTE * len(self._latest)
                rest = min(_REST_PER_SECOND * (making + sending), _MOST_REST_SECONDS)
                self._rest_ends = monotonic() + rest

    async def _make(self) -> None:
        await self._share.turn()
        begun_at, pieces = monotonic(), []
        for piece in self._pieces():
            pieces.append(piece)
            await self._share.turn()
        self._latest, self._begun_at = b"".join(pieces), begun_at
