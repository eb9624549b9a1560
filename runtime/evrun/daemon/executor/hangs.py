"""Deals with a device that hangs: aborts its job, and guards the memory if it will not stop."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from evkernels.plan import Step
from evrun.daemon.devices.device import Device
from evrun.daemon.executor.job import Job
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.buffer import Leases


class TimeLimit(NamedTuple):
    seconds: float
    setting: str = "watchdog_seconds"


class Watchdog:
    """Aborts a step that holds the device for too long. One timer serves many steps."""

    def __init__(self, device: Device, limit: TimeLimit) -> None:
        self._device = device
        self.limit = limit
        self._loop = asyncio.get_running_loop()
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._model_step: Step | None = None  # the last one. A device with models runs no others

    def start(self, held_seconds: float = 0) -> None:
        """`held_seconds` is how long the step had run before it was paused."""
        self._due = self._loop.time() + self.limit.seconds - held_seconds
        if not self._timer or (held_seconds and self._due < self._timer.when()):
            self._arm(self._due)

    def start_model(self, step: Step) -> None:
        """A model has a limit of its own."""
        self._due, self._model_step = self._loop.time() + step.worst_seconds, step
        if not self._timer or self._due < self._timer.when():
            self._arm(self._due)

    def stop(self) -> None:
        self._due = None

    def _arm(self, at: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(at, self._check, at)

    def _check(self, now: float) -> None:
        self._timer = None
        if self._due is None:
            return
        if self._due <= now:
            self._device.abort(self._reason())
            self._due = now + self.limit.seconds  # again later, in case the device was restarting
        self._arm(self._due)

    def _reason(self) -> str:
        if not ((step := self._model_step) and step.model):
            return f"the firmware hung: {self.limit.setting} is {self.limit.seconds:g}"
        return (
            f"the model hung: its timeout_seconds is {step.worst_seconds:g}; if it is only slow, "
            f"raise that in {step.model.name}.toml, or use a smaller batch"
        )


class Quarantine:
    """Holds the buffers of jobs whose device could not be stopped."""

    def __init__(self, allocator: Allocator, on_change: Callable[[], None]) -> None:
        self.jobs = 0
        self._allocator = allocator
        self._on_change = on_change

    def hold(self, job: Job, workspace: Block | None, stopped: asyncio.Future[Any]) -> None:
        """Call it before the job's leases end. It takes over the loan of the workspace."""
        leases = Leases(set(job.buffers))
        nbytes = sum(buffer.block.size for buffer in leases.buffers)
        charge = job.tenant.workspaces[job.current.step.target]
        if workspace:
            nbytes += workspace.size
            charge.retain()
        spans = [(view.buffer.validity, range(view.offset, view.end)) for view in job.writes]
        for validity, span in spans:
            validity.quarantined.append(span)
        self._count(1, nbytes)

        def lift(_: object) -> None:
            for validity, span in spans:
                validity.quarantined.remove(span)
            leases.release()
            if workspace:
                charge.release()
                self._allocator.end_loan(workspace)
            self._count(-1, -nbytes)

        stopped.add_done_callback(lift)

    def _count(self, jobs: int, nbytes: int) -> None:
        self.jobs += jobs
        self._allocator.usage.quarantined_bytes += nbytes
        self._on_change()
