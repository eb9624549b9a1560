"""One run of a plan, and how far it has got."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import structlog

from evrun.daemon.executor.binding import BoundPlan, ScratchSpan
from evrun.daemon.executor.needs import JobCharges
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.buffer import Buffer, View
from evrun.errors import DeadlineExceeded

_ids = itertools.count(1)
_log = structlog.get_logger()


class JobReport(NamedTuple):
    """The outcome of a job that succeeded, with the fields of the message of the same name."""

    device: str
    emulated: bool
    queue_seconds: float
    kernel_seconds: float
    skipped: tuple[str, ...]


class Job(Work[JobReport]):
    """It has one place in the order, and each of its steps takes its own turn on a device."""

    __slots__ = (
        "_charges",
        "_on_finished",
        "bound",
        "current",
        "devices",
        "download",
        "emulated",
        "id",
        "is_ahead",
        "kernel_seconds",
        "queue_seconds",
        "scratch",
        "skipped",
        "steps_left",
        "tenant",
        "waiting_since",
    )

    runs_on_device = True

    def __init__(
        self,
        bound: BoundPlan,
        tenant: Tenant,
        charges: JobCharges,
        scratch: Buffer | None,
        on_finished: Callable[["Job"], None],
    ) -> None:
        if scratch and bound.scratch:
            reads = (*bound.reads, *covering(bound.scratch.inputs, scratch))
            writes = (*bound.writes, *covering(bound.scratch.outputs, scratch))
            Work.__init__(self, reads, writes, None, (scratch, *bound.buffers))
        else:
            Work.__init__(self, bound.reads, bound.writes, None, bound.buffers)
        self.id = next(_ids)
        self.bound = bound
        self.tenant = tenant
        self.scratch = scratch
        self.download: Work[list[bytes]] | None = None  # copies the inline outputs afterwards
        self.current = bound.steps[0]  # the step that runs, or is next
        self.steps_left = iter(bound.steps)
        self.skipped: set[int] | None = None  # the values of the steps that were skipped
        self.devices: tuple[str, ...] = ()  # those that have been given a step
        self.emulated = False
        self.is_ahead = False  # its step has been sent to the device before its turn
        self.waiting_since = time.monotonic()
        self.queue_seconds = self.kernel_seconds = 0.0
        self._charges, self._on_finished = charges, on_finished

    @property
    def last_work(self) -> Work[Any]:
        """The job's result is ready once this has retired."""
        return self.download or self

    def inline_outputs(self) -> list[bytes]:
        return self.download.result() if self.download else []

    def view_of(self, index: int) -> View:
        """The bytes of one of the plan's values."""
        if isinstance(value := self.bound.values[index], View):
            return value
        assert self.scratch
        return View(self.scratch, *value)

    def skip_step(self) -> None:
        self.skipped = self.skipped or set()
        self.skipped.update(self.current.step.writes)

    def wind_up(self) -> None:
        self._charges.release()
        try:
            self._on_finished(self)
        except Exception:  # the work that waits for this job must still start
            _log.exception("counting a job failed unexpectedly")

    def written(self) -> Sequence[View]:
        if not self.skipped:
            return self.writes
        untouched = {self.bound.values[index] for index in self.skipped}
        return [view for view in self.writes if view not in untouched]

    def report(self) -> JobReport:
        skipped: tuple[str, ...] = ()
        if self.skipped:
            outputs = enumerate(self.bound.plan.outputs, len(self.bound.plan.inputs))
            skipped = tuple(need.name for index, need in outputs if index in self.skipped)
        waited = self.queue_seconds if self.devices else time.monotonic() - self.waiting_since
        return JobReport(
            "+".join(self.devices), self.emulated, waited, self.kernel_seconds, skipped
        )


def too_late(timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"the job did not reach the device within {timeout:g} s")


def covering(ports: Sequence[ScratchSpan], scratch: Buffer) -> list[View]:
    """One view of ports that lie side by side in the scratch, or none if there are none."""
    if not ports:
        return []
    return [View(scratch, ports[0].offset, ports[-1].offset + ports[-1].size - ports[0].offset)]
