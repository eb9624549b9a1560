"""The state that every call shares."""

import platform
from importlib import metadata

from evkernels.ops import CONTRACTS
from evkernels.plan import Target
from evrun.devices.soft import SoftDevice
from evrun.errors import Unavailable
from evrun.executor.executor import Executor
from evrun.executor.queue import DeviceQueue
from evrun.memory.allocator import Allocator
from evrun.service.plans import PlanCache
from evrun.service.settings import Settings
from evrun.wire.status import DeviceStatus, Status


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.limits = settings.limits
        self.allocator = Allocator(self.limits.memory_bytes)
        self.executor = Executor(self.allocator)
        self.plans = PlanCache(self.executor)
        self.draining = False
        self._settings = settings
        self._version = metadata.version("evrun")

    async def start(self) -> None:
        workers, isa = self._settings.workers, self._settings.isa
        for target in Target:
            device = SoftDevice(workers, isa) if isa else SoftDevice(workers)
            native = target is Target.A65 and platform.machine() == "aarch64"
            await self.executor.attach(target, device, emulated=not native)
            best = self.executor.queues[target].capabilities.isa
            if isa and isa != best:
                raise Unavailable(f"EVRUN_ISA: this CPU cannot run {isa}; its best is {best}")

    async def stop(self) -> None:
        await self.executor.stop()
        self.allocator.close()

    def require_serving(self) -> None:
        if self.draining:
            raise Unavailable("the daemon is shutting down and accepts no new work")

    def status(self) -> Status:
        usage = self.allocator.usage
        return Status(
            version=self._version,
            devices=tuple(_describe(*item) for item in self.executor.queues.items()),
            limits=self.limits,
            leased_bytes=usage.leased_bytes,
            allocated_bytes=usage.allocated_bytes,
            pooled_bytes=usage.pooled_bytes,
            jobs_in_flight=self.executor.jobs_in_flight,
        )


def _describe(target: Target, queue: DeviceQueue) -> DeviceStatus:
    capabilities = queue.capabilities
    return DeviceStatus(
        target=target,
        name=queue.device.name,
        emulated=queue.emulated,
        isa=capabilities.isa,
        workers=capabilities.workers,
        operations=tuple(
            contract.name
            for contract in CONTRACTS
            if target in contract.targets
            and (contract.opcode, contract.abi_version) in capabilities.operations
        ),
        busy=queue.busy,
        queued_jobs=len(queue),
    )
