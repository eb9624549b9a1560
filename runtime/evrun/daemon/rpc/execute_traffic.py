"""What a drain must know about `Execute` calls, beyond their jobs."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

_QUIET_SECONDS = 0.5
_MOST_LINGERING_SECONDS = 5  # a caller that ignores health would never fall quiet


class ExecuteTraffic:
    def __init__(self) -> None:
        self._last_arrival = -math.inf
        self._unanswered = 0
        self._all_answered = asyncio.Event()
        self._all_answered.set()

    def note_arrival(self) -> None:
        self._last_arrival = time.monotonic()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        self._unanswered += 1
        self._all_answered.clear()
        try:
            yield
        finally:
            self._unanswered -= 1
            if not self._unanswered:
                self._all_answered.set()

    async def ended(self) -> None:
        """Waits until every response has left, and balancers have stopped sending calls.

        gRPC answers CANCELLED to a call that arrives as its server stops. Until then we can answer
        UNAVAILABLE, which tells the caller to try another board.
        """
        await self._all_answered.wait()
        latest = time.monotonic() + _MOST_LINGERING_SECONDS
        while True:
            left = min(self._last_arrival + _QUIET_SECONDS, latest) - time.monotonic()
            if left <= 0:
                return
            await asyncio.sleep(left)
