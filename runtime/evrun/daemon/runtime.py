"""The state that every call shares."""

import platform
from collections.abc import Callable
from importlib import metadata

from evkernels.plan import Target
from evrun.daemon.devices.cvu.device import CvuDevice
from evrun.daemon.devices.cvu.remoteproc import Remoteproc
from evrun.daemon.devices.soft.device import SoftDevice
from evrun.daemon.ev74 import uses_cvu
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.hangs import TimeLimit
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.dma_heap import DmaHeap
from evrun.daemon.plans import PlanCache
from evrun.daemon.settings import Settings
from evrun.daemon.telemetry.journal import Journal
from evrun.errors import Unavailable


class Runtime:
    def __init__(self, settings: Settings, on_health_change: Callable[[], None]) -> None:
        self.limits = limits = settings.limits
        self.version = metadata.version("evrun")
        self.journal = Journal(log_successes=settings.log_level == "debug")
        self._heap = DmaHeap() if uses_cvu(settings) else None
        self._cvu: CvuDevice | None = None
        self.allocator = Allocator(limits.memory_bytes, limits.buffers, self._heap)
        self.executor = Executor(self.allocator, self.journal.finished, on_health_change)
        self.plans = PlanCache(self.executor, limits.graph_steps)
        self.draining = False
        self._settings = settings
        self._on_health_change = on_health_change

    @property
    def is_healthy(self) -> bool:
        is_down = self._cvu and self._cvu.trouble
        return not (self.draining or self.executor.quarantine.jobs or is_down)

    async def start(self) -> None:
        workers, isa = self._settings.workers, self._settings.isa
        limit = TimeLimit(self.limits.watchdog_seconds)
        for target in Target:
            if target is Target.EV74 and self._heap:
                await self._attach_cvu(self._heap, limit)
                continue
            device = SoftDevice(workers, isa) if isa else SoftDevice(workers)
            native = target is Target.A65 and platform.machine() == "aarch64"
            await self.executor.attach(target, device, not native, limit)
            best = self.executor.queues[target].capabilities.isa
            if isa and isa != best:
                raise Unavailable(f"EVRUN_ISA: this CPU cannot run {isa}; its best is {best}")

    async def stop(self) -> None:
        await self.executor.stop()
        self.allocator.pool.evict_all()
        if self._heap:
            self._heap.close()

    def require_serving(self) -> None:
        if self.draining:
            raise Unavailable("the daemon is shutting down and accepts no new work")

    async def _attach_cvu(self, heap: DmaHeap, limit: TimeLimit) -> None:
        settings, timeout = self._settings, self._settings.cvu_timeout_seconds
        assert settings.cvu_graph_id is not None
        remoteproc = Remoteproc() if settings.cvu_allow_reset else None
        self._cvu = CvuDevice(
            settings.cvu_graph_id,
            heap,
            timeout,
            remoteproc,
            self._on_health_change,
            self.allocator.pool.evict_all,
        )
        self.allocator.unpin = self._cvu.unpin
        limit = min(limit, TimeLimit(timeout, "cvu_timeout_seconds"))
        await self.executor.attach(Target.EV74, self._cvu, False, limit)
