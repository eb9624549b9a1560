"""Measures how late the event loop runs, without ever waking a daemon that is idle."""

import asyncio
from collections.abc import Callable

from evrun.daemon.state import DaemonState

_PROBE_SECONDS = 0.01


class LagProbe:
    """Any client's work sets a timer, which is set again for as long as jobs are in flight."""

    def __init__(self, state: DaemonState, on_lag: Callable[[float], None]) -> None:
        self._turns, self._jobs = state.turns, state.executor.jobs
        self._on_lag = on_lag
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._turns.on_work = self._start

    def close(self) -> None:
        self._turns.on_work = None
        if self._timer:
            self._timer.cancel()

    def _start(self, held_seconds: float) -> None:
        """The work that starts the timer has held the loop too."""
        self._turns.on_work = None
        due = self._loop.time() + _PROBE_SECONDS
        self._timer = self._loop.call_at(due, self._ring, due)
        self._on_lag(held_seconds)

    def _ring(self, due: float) -> None:
        lag = self._loop.time() - due
        if self._jobs:
            self._start(lag)
        else:
            self._on_lag(lag)
            self._turns.on_work = self._start
