"""A soft device is a CPU, so it must sync a dma-buf's caches as the daemon does."""

import asyncio
import time
from collections.abc import Callable

from evrun.daemon.devices.device import Completion, OnDone, OwnRelocations, Submission
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.job import Pool, SoftJob, run_soon
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.errors import Error


class SyncedJob(SoftJob):
    """Accesses to one dma-buf take turns, so the job ends its access whenever it is paused."""

    _outcome: Completion | Error | None = None
    _is_stopping = False  # the answer to a pause is awaited
    _blocked_seconds = 0.0
    _blocked_since: float | None = None

    def start(self) -> None:
        self._changed = asyncio.Event()
        self._take(self._pool.idle())
        run_soon(self._run())

    def add_follower(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> None:
        """It ends only some time after the firmware has answered, so a follower could end first."""

    def busy_seconds(self) -> float:
        """Waiting for another's access counts, so that other jobs can go ahead of this one."""
        blocked = time.monotonic() - self._blocked_since if self._blocked_since else 0
        return super().busy_seconds() + self._blocked_seconds + blocked

    def pause(self) -> None:
        self.is_paused = True
        self._changed.set()

    def resume(self) -> None:
        self.is_paused = False
        self._changed.set()

    def end_with(self, error: Error) -> None:
        if not self._outcome:
            super().end_with(error)
            if not (self._process or self._request):
                self._end(error)

    def _on_sent(self) -> None:
        if self._is_stopping:
            self._control(wire.PAUSE, wants_answer=True)

    def _on_paused(self) -> None:
        self._is_stopping = False
        self._changed.set()

    def _end(self, outcome: Completion | Error) -> None:
        self._outcome = self._outcome or outcome
        self._changed.set()

    async def _run(self) -> None:
        blocks = {block: block.writable for block in self._blocks()}
        try:
            while await self._until(lambda: not self.is_paused):
                if any(block.cpu_turn.locked() for block in blocks):
                    self._blocked_since = time.monotonic()
                async with cpu_access(blocks):
                    if self._blocked_since:
                        self._blocked_seconds += time.monotonic() - self._blocked_since
                        self._blocked_since = None
                    await self._run_until_paused()
        except Error as error:
            self.end_with(error)
            await self._until(lambda: False)
            # The firmware's own failure comes first, since it may call for a quarantine.
            if not isinstance(self._outcome, Error):
                self._outcome = error
        assert self._outcome
        super()._end(self._outcome)

    async def _run_until_paused(self) -> None:
        if self.is_paused or self._outcome:
            return
        if self._request:
            self._control(wire.RESUME)
        elif not self._ending:
            self._send()
        if await self._until(lambda: self.is_paused):
            self._is_stopping = True
            self._control(wire.PAUSE, wants_answer=True)
            await self._until(lambda: not self._is_stopping)

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """False if the job ends first."""
        while not (self._outcome or condition()):
            self._changed.clear()
            await self._changed.wait()
        return not self._outcome


def start_job(pool: Pool, submission: Submission, own: OwnRelocations, on_done: OnDone) -> SoftJob:
    needs_sync = submission.needs_sync
    for _, block, _ in own:
        needs_sync |= block.needs_sync
    job = (SyncedJob if needs_sync else SoftJob)(pool, submission, own, on_done)
    job.start()
    return job
