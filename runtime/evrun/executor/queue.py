"""One target's queue. It stays in the daemon: the device gets one job at a time."""

import asyncio
import time

import structlog

from evrun.devices.capabilities import Capabilities
from evrun.devices.device import Device, Relocation
from evrun.errors import DeviceFault, Error
from evrun.executor.job import Job, Report
from evrun.executor.timeline import Timeline
from evrun.memory.allocator import Allocator

_log = structlog.get_logger()


class DeviceQueue:
    def __init__(
        self,
        device: Device,
        capabilities: Capabilities,
        emulated: bool,
        timeline: Timeline,
        allocator: Allocator,
    ) -> None:
        self.device = device
        self.capabilities = capabilities
        self.emulated = emulated
        self._timeline = timeline
        self._allocator = allocator
        self._waiting: dict[Job, None] = {}
        self._server: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._server is not None

    def __len__(self) -> int:
        return len(self._waiting)

    def push(self, job: Job) -> None:
        self._waiting[job] = None
        if not self._server:
            self._server = asyncio.create_task(self._serve())

    def withdraw(self, job: Job) -> bool:
        """Takes the job out of the queue, if it is there."""
        return self._waiting.pop(job, False) is None

    async def _serve(self) -> None:
        while self._waiting:
            job = next(iter(self._waiting))
            del self._waiting[job]
            outcome: Report | Error
            try:
                outcome = await self._run(job)
            except Error as error:
                outcome = error.with_traceback(None)
            except Exception:
                _log.exception("job failed unexpectedly", operation=job.plan.operation)
                await self.device.stop()  # it may still hold the job's buffers
                outcome = DeviceFault("the daemon failed while running the job; see its log")
            self._timeline.retire(job, outcome)
        self._server = None

    async def _run(self, job: Job) -> Report:
        plan = job.plan
        ports = zip((*plan.inputs, *plan.outputs), (*job.reads, *job.writes), strict=True)
        relocations = [
            Relocation(need.slot, view.buffer.block, view.offset)
            for need, view in ports
            if need.size
        ]
        if need := plan.workspace:
            workspace = await self._allocator.allocate(need.size, job.tenant.account, job.tenant)
            job.leases.add(workspace)
            workspace.free()  # so that it returns to the pool with the job's other leases
            relocations.append(Relocation(need.slot, workspace.block, 0))
        if job.doom:
            raise job.doom
        waited = time.monotonic() - job.accepted_at
        completion = await self.device.run(plan.descriptor, relocations)
        return Report(self.device.name, self.emulated, waited, completion.kernel_seconds)
