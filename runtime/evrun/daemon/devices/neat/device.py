"""Serves ev74 with a `neat_process`, which takes the soft device's jobs unchanged."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial

from evrun.daemon.devices.device import (
    Completion,
    FirmwareLost,
    OnDone,
    OwnRelocations,
    Submission,
)
from evrun.daemon.devices.models.protocol import failure_in
from evrun.daemon.devices.neat.board import MOST_UNANSWERED, first_lock
from evrun.daemon.devices.neat.pyneat_host import Ledger
from evrun.daemon.devices.soft.job import SoftJob
from evrun.daemon.devices.soft.pool import ProcessPool
from evrun.daemon.devices.soft.synced_job import start_job
from evrun.errors import Error

_REVIEW_SECONDS = 1


class NeatDevice(ProcessPool):
    """The EV74 works on pyneat's copies, so a job's own buffers are safe once its process ends."""

    name = "neat"
    most_paused = most_followers = 0
    title = "the neat device's process"
    refusal_in = staticmethod(failure_in)

    def __init__(self, python: str, ledger: int, on_change: Callable[[], None]) -> None:
        self.is_stuck = False  # it takes no jobs until the EV74 has answered earlier ones
        self._ledger = Ledger(ledger, range(first_lock(), first_lock() + MOST_UNANSWERED))
        self._on_change = on_change
        command = [sys.executable, "-P", "-m", "evrun.neat_process", python, str(ledger)]
        super().__init__(command, pass_fds=[ledger], start_new_session=True)
        self._job: SoftJob | None = None
        self._review_timer: asyncio.TimerHandle | None = None

    def prepare_spare(self) -> None:
        pass

    def submit(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> None:
        self._job = start_job(self, submission, own, partial(self._on_done, on_done))

    def abort(self, reason: str) -> None:
        if self._job:
            self._job.abort(reason)

    async def stop(self) -> None:
        if self._job:
            self._job.end_with(FirmwareLost("the daemon shut down during the job"))
        await super().stop()
        if self._review_timer:
            self._review_timer.cancel()

    def _on_done(self, on_done: OnDone, outcome: Completion | Error) -> None:
        self._job = None
        if isinstance(outcome, Error) and not self._review_timer:
            self._review()
        on_done(outcome)

    def _review(self) -> None:
        self._review_timer = None
        with self._ledger.call() as is_free:
            is_stuck = not is_free
        if is_stuck != self.is_stuck:
            self.is_stuck = is_stuck
            self._on_change()
        if is_stuck:
            loop = asyncio.get_running_loop()
            self._review_timer = loop.call_later(_REVIEW_SECONDS, self._review)
