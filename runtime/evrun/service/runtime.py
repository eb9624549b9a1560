"""The state that every call shares."""

import platform
from collections.abc import Callable
from importlib import metadata

from evkernels.plan import Target
from evrun.devices.soft import SoftDevice
from evrun.errors import Unavailable
from evrun.executor.executor import Executor
from evrun.memory.allocator import Allocator
from evrun.service.journal import Journal
from evrun.service.plans import PlanCache
from evrun.service.settings import Settings


class Runtime:
    def __init__(self, settings: Settings, on_health_change: Callable[[], None]) -> None:
        self.limits = limits = settings.limits
        self.version = metadata.version("evrun")
        self.journal = Journal(log_successes=settings.log_level == "debug")
        self.allocator = Allocator(limits.memory_bytes, limits.buffers)
        self.executor = Executor(
            self.allocator, limits.watchdog_seconds, self.journal.finished, on_health_change
        )
        self.plans = PlanCache(self.executor)
        self.draining = False
        self._settings = settings

    @property
    def is_healthy(self) -> bool:
        return not self.draining and not self.executor.quarantine.jobs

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
        self.allocator.pool.evict_all()

    def require_serving(self) -> None:
        if self.draining:
            raise Unavailable("the daemon is shutting down and accepts no new work")
