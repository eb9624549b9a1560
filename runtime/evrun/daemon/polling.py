"""An event loop that stays awake between events while they come in quick succession.

Waking a process on a core that has gone idle can take longer than a small job does. A client that
calls back to back is spared that. One that pauses between its calls costs no polling at all.
"""

import asyncio
import selectors
from collections.abc import Coroutine
from os import sched_yield
from time import monotonic

# firmware/ports/linux/polling.c keeps the same rules.
_QUICK_WAITS = 4  # in a row, which is two jobs
_REST_SECONDS = 0.25


class PollingSelector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.poll_seconds = 0.0  # a wait that is no longer than this is quick
        self._quick_waits = 0
        self._rests_until = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        now = start = monotonic()
        most = self.poll_seconds
        if self._quick_waits >= _QUICK_WAITS and now >= self._rests_until:
            end = start + min(most, timeout or most)
            while now < end:
                sched_yield()
                before, now = now, monotonic()
                # Other work wants this core, and only a process that sleeps can cut in on it.
                if now - before > most:
                    self._rests_until = now + _REST_SECONDS
                if ready := super().select(0):
                    return ready
        ready = super().select(timeout and timeout - (now - start))
        self._quick_waits = self._quick_waits + 1 if ready and monotonic() - start < most else 0
        return ready


class _PollingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = PollingSelector()
        super().__init__(self.selector)


def run(main: Coroutine[None, None, None]) -> None:
    """Like `asyncio.run`, on a loop that `poll_for` can keep awake."""
    with asyncio.Runner(loop_factory=_PollingLoop) as runner:
        runner.run(main)


def poll_for(seconds: float) -> None:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, _PollingLoop)
    loop.selector.poll_seconds = seconds
