"""One target's queue. It stays in the daemon: the device gets one job at a time.

It runs on callbacks. A turn of the event loop costs more than a small job does, so the usual path
from a command to the device, and from a completion to its reply, takes none.
"""

import asyncio
import time

from evkernels.plan import PortNeed, Target
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.device import (
    Completion,
    Device,
    FirmwareLost,
    Relocation,
    StopUnconfirmed,
)
from evrun.daemon.executor.fairness import FairQueue
from evrun.daemon.executor.job import Job, Report
from evrun.daemon.executor.quarantine import Quarantine
from evrun.daemon.executor.timeline import Timeline
from evrun.daemon.executor.watchdog import Watchdog
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.buffer import Buffer
from evrun.errors import Error


class DeviceQueue:
    def __init__(
        self,
        target: Target,
        device: Device,
        capabilities: Capabilities,
        emulated: bool,
        timeline: Timeline,
        allocator: Allocator,
        watchdog: Watchdog,
        quarantine: Quarantine,
    ) -> None:
        self.device = device
        self.capabilities = capabilities
        self.emulated = emulated
        self.waiting = FairQueue(target)
        self.busy = False  # the device holds a job
        self._timeline = timeline
        self._allocator = allocator
        self.watchdog = watchdog
        self._quarantine = quarantine
        self._occupied = False  # by a job's turn, or by a wait for the device
        self._turn_started = 0.0
        self._slow_step: asyncio.Task[None] | None = None

    def push(self, job: Job) -> None:
        self.waiting.push(job)
        if not self._occupied:
            self._advance()

    def _advance(self) -> None:
        self._occupied = True
        while self.waiting:
            if not self.device.is_ready:
                self._slow_step = asyncio.create_task(self._wait_for_device())
                return
            job, self._turn_started = self.waiting.pop(), time.monotonic()
            try:
                self._begin(job)
                return
            except Error as error:
                self._finish(job, error.with_traceback(None))
        self._occupied = False

    async def _wait_for_device(self) -> None:
        try:
            await self.device.ready()
        except Error as error:
            if self.waiting:  # one job for each attempt to start it, so that every wait ends
                self._timeline.retire(self.waiting.pop(), error.with_traceback(None))
        self._advance()

    def _begin(self, job: Job) -> None:
        need, tenant, workspace = job.plan.workspace, job.tenant, None
        if need:
            workspace = self._allocator.allocate_now(need.size, tenant.account, tenant.memory_user)
            if not workspace:
                self._slow_step = asyncio.create_task(self._begin_slowly(job, need))
                return
        self._dispatch(job, workspace)

    async def _begin_slowly(self, job: Job, need: PortNeed) -> None:
        account, user = job.tenant.account, job.tenant.memory_user
        try:
            self._dispatch(job, await self._allocator.allocate(need.size, account, user))
        except Error as error:
            self._finish(job, error.with_traceback(None))
            self._advance()

    def _dispatch(self, job: Job, workspace: Buffer | None) -> None:
        relocations = job.relocations
        if workspace and job.plan.workspace:
            job.leases.add(workspace)
            workspace.free()  # so that it returns to the pool with the job's other leases
            relocations = (*relocations, Relocation(job.plan.workspace.slot, workspace.block, 0))
        if job.doom:
            raise job.doom
        waited = time.monotonic() - job.accepted_at

        def on_done(outcome: Completion | Error) -> None:
            self.busy = False
            self.watchdog.stop()
            if isinstance(outcome, Error):
                self._finish(job, outcome)
            else:
                name, kernel_seconds = self.device.name, outcome.kernel_seconds
                self._finish(job, Report(name, self.emulated, waited, kernel_seconds))
            self._advance()

        self.busy = True
        self.device.submit(job.descriptor, relocations, on_done)
        self.watchdog.start()

    def _finish(self, job: Job, outcome: Report | Error) -> None:
        self.waiting.charge(job.tenant, time.monotonic() - self._turn_started)
        if isinstance(outcome, FirmwareLost):
            if isinstance(outcome, StopUnconfirmed):
                self._quarantine.hold(job, outcome.stopped)
            job.tenant.on_fault()
        self._timeline.retire(job, outcome)
