"""One target's queue. It stays in the daemon: the device gets one job at a time."""

import asyncio
import time

import structlog

from evkernels.plan import Target
from evrun.devices.capabilities import Capabilities
from evrun.devices.device import Device, FirmwareLost, Relocation, StopUnconfirmed
from evrun.errors import DeviceFault, Error
from evrun.executor.fairness import FairQueue
from evrun.executor.job import Job, Report
from evrun.executor.quarantine import Quarantine
from evrun.executor.timeline import Timeline
from evrun.executor.watchdog import Watchdog
from evrun.memory.allocator import Allocator

_log = structlog.get_logger()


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
        self._watchdog = watchdog
        self._quarantine = quarantine
        self._server: asyncio.Task[None] | None = None

    def push(self, job: Job) -> None:
        self.waiting.push(job)
        if not self._server:
            self._server = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        while self.waiting:
            try:
                await self.device.ready()
            except Error as error:
                # One job for each attempt to start it, so that every wait ends.
                if self.waiting:
                    self._timeline.retire(self.waiting.pop(), error.with_traceback(None))
                continue
            if self.waiting:
                job, started = self.waiting.pop(), time.monotonic()
                outcome = await self._outcome(job)
                self.waiting.charge(job.tenant, time.monotonic() - started)
                self._timeline.retire(job, outcome)
                if isinstance(outcome, FirmwareLost):
                    job.tenant.on_fault()
        self._server = None

    async def _outcome(self, job: Job) -> Report | Error:
        try:
            return await self._run(job)
        except StopUnconfirmed as error:
            self._quarantine.hold(job, error.stopped)
            return error.with_traceback(None)
        except Error as error:
            return error.with_traceback(None)
        except Exception:
            _log.exception("job failed unexpectedly", session=job.tenant.name, job=job.id)
            # Nothing says what the device still holds.
            self._quarantine.hold(job, asyncio.get_running_loop().create_future())
            return DeviceFault("the daemon failed while running the job; see its log")
        finally:
            self.busy = False

    async def _run(self, job: Job) -> Report:
        plan, tenant = job.plan, job.tenant
        ports = zip((*plan.inputs, *plan.outputs), (*job.reads, *job.writes), strict=True)
        relocations = [
            Relocation(need.slot, view.buffer.block, view.offset)
            for need, view in ports
            if need.size
        ]
        if need := plan.workspace:
            workspace = await self._allocator.allocate(
                need.size, tenant.account, tenant.memory_user
            )
            job.leases.add(workspace)
            workspace.free()  # so that it returns to the pool with the job's other leases
            relocations.append(Relocation(need.slot, workspace.block, 0))
        if job.doom:
            raise job.doom
        waited = time.monotonic() - job.accepted_at
        self.busy = True
        with self._watchdog:
            completion = await self.device.run(plan.descriptor, relocations)
        return Report(self.device.name, self.emulated, waited, completion.kernel_seconds)
