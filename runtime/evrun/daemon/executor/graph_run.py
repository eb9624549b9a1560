"""One run of a graph. It has one place in the order, and each step has its turn on a device."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from evkernels.errors import FieldError, field_path
from evkernels.graph import GraphPlan, StepPlan
from evrun.daemon.devices.device import FirmwareLost
from evrun.daemon.executor.binding import Bound, bind, covering, fit_ports
from evrun.daemon.executor.job import Job, Report, Submission, Tenant
from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.memory.buffer import View
from evrun.errors import DeviceFault, Error, ResourceExhausted, Unavailable


class StepRunner(NamedTuple):
    """Starts work that needs no place in the order, because the graph's covers it."""

    submit: Callable[[Bound, Tenant], Job]
    is_nonzero: Callable[[View], Work[bool]]


class GraphRun(Submission):
    def __init__(
        self,
        plan: GraphPlan,
        inputs: Sequence[View],
        outputs: Sequence[View],
        scratch: View,
        tenant: Tenant,
    ) -> None:
        """Binds every step now, so that a refusal comes before anything has run."""
        reads, writes = fit_ports(plan, inputs, outputs)
        super().__init__(plan.operation, covering(reads), writes, tenant)
        self._plan = plan
        self._values = dict(zip((need.name for need in plan.inputs), reads, strict=True))
        self._values.update(zip(plan.output_values, writes, strict=True))
        for each in plan.intermediates:
            place = View(scratch.buffer, scratch.offset + each.offset, each.spec.nbytes)
            self._values[each.value] = place
        self._bound = [self._bind(index, step) for index, step in enumerate(plan.steps)]
        self._reports: list[Report] = []
        self.step: Job | None = None  # the latest
        self.is_abandoned = False
        self.leases.add(scratch.buffer)

    @property
    def may_stop(self) -> bool:
        """As with a job, cancelling is too late once a device has had any of it."""
        return self.is_abandoned or not self._reports

    def written(self) -> Sequence[View]:
        return ()  # each step has marked its own, and a skipped one leaves them as they were

    def start(self, timeline: Timeline, runner: StepRunner) -> None:
        def script() -> Iterator[Work[Any]]:
            outcome: Report | Error
            try:
                outcome = yield from self._run(runner)
            except Error as error:
                outcome = error.with_traceback(None)
            timeline.retire(self, outcome)

        _follow(script())

    def _run(self, runner: StepRunner) -> Generator[Work[Any], None, Report]:
        blocked_seconds, skipped = time.monotonic() - self.accepted_at, set[str]()
        for index, step in enumerate(self._plan.steps):
            runs = step.when not in skipped and skipped.isdisjoint(step.reads)
            if runs and step.when:
                yield (condition := runner.is_nonzero(self._values[step.when]))
                runs = self._result(condition, index)
            if not runs:
                skipped.update(step.writes)
                continue
            if self.doom and self.may_stop:
                raise self.doom
            self.step = runner.submit(self._bound[index], self.tenant)
            yield self.step
            self._reports.append(self._result(self.step, index))
        return self._report(blocked_seconds, skipped)

    def _result(self, work: Work[Any], index: int) -> Any:
        if isinstance(work.outcome, Error) and work.outcome is not self.doom:
            raise blame_step(work.outcome, index, self._plan.steps[index])
        return work.result()

    def _report(self, blocked_seconds: float, skipped: set[str]) -> Report:
        reports = self._reports
        outputs = zip(self._plan.outputs, self._plan.output_values, strict=True)
        return Report(
            device="+".join(dict.fromkeys(report.device for report in reports)),
            emulated=any(report.emulated for report in reports),
            queue_seconds=blocked_seconds + sum(report.queue_seconds for report in reports),
            kernel_seconds=sum(report.kernel_seconds for report in reports),
            skipped=tuple(need.name for need, value in outputs if value in skipped),
        )

    def _bind(self, index: int, step: StepPlan) -> Bound:
        views = self._values
        try:
            return bind(step.plan, [views[v] for v in step.reads], [views[v] for v in step.writes])
        except Error as error:
            raise blame_step(error, index, step) from None


def _follow(script: Iterator[Work[Any]]) -> None:
    """Resumes it as each piece of work retires. A task would cost a turn of the loop each time."""
    for work in script:
        if not work.has_retired:
            work.when_retired(lambda: _follow(script))
            return


def blame_step(error: Error, index: int, step: StepPlan) -> Error:
    where, operation = f"steps[{index}]", step.plan.operation
    if isinstance(error, FieldError):
        return type(error)(field_path(where, error.field), f"({operation}) {error.reason}")
    kinds = (FirmwareLost, DeviceFault, ResourceExhausted, Unavailable, Error)
    kind = next(kind for kind in kinds if isinstance(error, kind))
    return kind(f"{where}: ({operation}) {error}")
