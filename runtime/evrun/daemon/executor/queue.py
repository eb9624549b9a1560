"""One target's queue. It stays in the daemon, and gives the device one step at a time.

It runs on callbacks. A turn of the event loop costs more than a small job does, so the usual path
from a command to the device, and from a completion to its reply, takes none.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from evkernels.plan import PortNeed, Target
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.device import (
    Completion,
    Device,
    FirmwareLost,
    Relocation,
    StopUnconfirmed,
)
from evrun.daemon.executor.hangs import Quarantine, Watchdog
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.buffer import Buffer, Leases
from evrun.errors import Error

# A run of small jobs from one tenant lets their completions share a message.
_TURN_SECONDS = 0.001


@dataclass(eq=False)
class DeviceQueue:
    """Runs the current step of each job that is pushed, and then calls `_on_step_end` once."""

    target: Target
    device: Device
    capabilities: Capabilities
    emulated: bool
    watchdog: Watchdog
    _allocator: Allocator
    _quarantine: Quarantine
    _on_step_end: Callable[[Job, Error | None], None]

    def __post_init__(self) -> None:
        self.waiting = FairQueue(self.target)
        self.busy = False  # the device holds a step
        self.device_seconds = 0.0  # all that tenants have ever been charged for it
        self._workspace = Leases()  # of the current step
        self._occupied = False  # by a step's turn, or by a wait for the device
        self._turn_started = 0.0
        self._task: asyncio.Task[None] | None = None  # waits for the device or for a workspace

    def push(self, job: Job) -> None:
        self.waiting.push(job)
        if not self._occupied:
            self._advance()

    def _advance(self) -> None:
        self._occupied = True
        while self.waiting.by_tenant:
            if not self.device.is_ready:
                self._task = asyncio.create_task(self._wait_for_device())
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
            if self.waiting.by_tenant:  # each failed start costs one job, so every wait ends
                self._on_step_end(self.waiting.pop(), error.with_traceback(None))
        self._advance()

    def _begin(self, job: Job) -> None:
        need, tenant, workspace = job.current.step.workspace, job.tenant, None
        if need:
            charge = tenant.workspaces[self.target]
            workspace = self._allocator.allocate_now(need.size, charge, tenant.memory_user)
            if not workspace:
                self._task = asyncio.create_task(self._wait_for_workspace(job, need))
                return
        self._dispatch(job, workspace)

    async def _wait_for_workspace(self, job: Job, need: PortNeed) -> None:
        charge, user = job.tenant.workspaces[self.target], job.tenant.memory_user
        try:
            self._dispatch(job, await self._allocator.allocate(need.size, charge, user))
        except Error as error:
            self._finish(job, error.with_traceback(None))
            self._advance()

    def _dispatch(self, job: Job, workspace: Buffer | None) -> None:
        step, descriptor, relocations, scratch_slots = job.current
        if job.scratch:
            block = job.scratch.block
            relocations += tuple([Relocation(slot, block, at) for slot, at in scratch_slots])
        if workspace and step.workspace:
            self._workspace.add(workspace)
            workspace.free()  # so that it returns to the pool when that lease ends
            relocations += (Relocation(step.workspace.slot, workspace.block, 0),)
        if job.fails_with:
            raise job.fails_with
        job.queue_seconds += time.monotonic() - job.waiting_since
        job.devices[self.device.name] = None
        job.emulated |= self.emulated

        def on_done(outcome: Completion | Error) -> None:
            self.busy = False
            self.watchdog.stop()
            if isinstance(outcome, Error):
                self._finish(job, outcome)
            else:
                job.kernel_seconds += outcome.kernel_seconds
                self._finish(job, None)
            self._advance()

        self.busy = True
        self.device.submit(descriptor, relocations, on_done)
        self.watchdog.start()

    def _finish(self, job: Job, error: Error | None) -> None:
        job.waiting_since = now = time.monotonic()
        self.waiting.charge(job.tenant, now - self._turn_started)
        self.device_seconds += now - self._turn_started
        if isinstance(error, FirmwareLost):
            if isinstance(error, StopUnconfirmed):
                self._quarantine.hold(job, self._workspace, error.stopped)
            if job.tenant.on_fault:
                job.tenant.on_fault()
        if self._workspace.buffers:
            self._workspace.release()
        self._on_step_end(job, error)


class FairQueue:
    """Decides whose job is next: that of the tenant which has had the least device time.

    This is start-time fair queueing, so being idle earns a tenant no extra time later.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self.by_tenant: dict[Tenant, OrderedDict[Job, None]] = {}  # none of these is empty
        self._now = 0.0  # the virtual time of a tenant with an equal share, and of a new one
        self._holder: Tenant | None = None  # whose turn it is
        self._turn_ends = 0.0

    def __len__(self) -> int:
        return sum(map(len, self.by_tenant.values()))

    def push(self, job: Job) -> None:
        tenant = job.tenant
        if tenant not in self.by_tenant:
            self.by_tenant[tenant] = OrderedDict()
            own = tenant.virtual_seconds.get(self._target, 0)
            tenant.virtual_seconds[self._target] = max(own, self._now)
            if tenant is not self._holder:
                self._holder = None  # ends the turn, so a newcomer waits for one step only
        self.by_tenant[tenant][job] = None

    def pop(self) -> Job:
        waiting, tenant = self.by_tenant, self._holder
        if not tenant or tenant not in waiting or self._virtual_seconds(tenant) >= self._turn_ends:
            tenant = self._holder = min(waiting, key=self._virtual_seconds)
            self._now = max(self._now, self._virtual_seconds(tenant))
            self._turn_ends = self._virtual_seconds(tenant) + _TURN_SECONDS
        job = next(iter(waiting[tenant]))
        self.withdraw(job)
        return job

    def withdraw(self, job: Job) -> bool:
        """Takes the job out, if it is there."""
        jobs = self.by_tenant.get(job.tenant)
        if not jobs or job not in jobs:
            return False
        del jobs[job]
        if not jobs:
            del self.by_tenant[job.tenant]
        return True

    def charge(self, tenant: Tenant, seconds: float) -> None:
        """Counts device time against the tenant."""
        tenant.device_seconds += seconds
        tenant.virtual_seconds[self._target] += seconds
        # Otherwise a stream of new sessions would hold time still, and starve an older one.
        self._now += seconds / (len(self.by_tenant) + (tenant not in self.by_tenant))

    def _virtual_seconds(self, tenant: Tenant) -> float:
        return tenant.virtual_seconds[self._target]
