"""Accepts jobs and copies, in the order that they must take effect."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from evkernels.plan import Plan, Target
from evrun.daemon.devices.capabilities import query_capabilities
from evrun.daemon.devices.device import Device
from evrun.daemon.executor.binding import Bound
from evrun.daemon.executor.copier import Copier
from evrun.daemon.executor.graph_run import GraphRun, StepRunner
from evrun.daemon.executor.job import Job, Submission, Tenant
from evrun.daemon.executor.quarantine import Quarantine
from evrun.daemon.executor.queue import DeviceQueue
from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.executor.watchdog import TimeLimit, Watchdog
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.buffer import View
from evrun.errors import Cancelled, Error, ResourceExhausted, Unavailable, Unsupported

T = TypeVar("T")

_START_SECONDS = 30


class Executor:
    def __init__(
        self,
        allocator: Allocator,
        on_finished: Callable[[Submission], None],
        on_health_change: Callable[[], None],
    ) -> None:
        self.queues: dict[Target, DeviceQueue] = {}
        self.quarantine = Quarantine(allocator.usage, on_health_change)
        self._allocator = allocator
        self._on_finished = on_finished
        self._timeline = Timeline()
        self._copier = Copier(self._timeline)
        self._jobs: dict[Submission, None] = {}

    @property
    def jobs_in_flight(self) -> int:
        return len(self._jobs)

    async def attach(
        self, target: Target, device: Device, emulated: bool, limit: TimeLimit
    ) -> None:
        watchdog = Watchdog(device, limit)
        try:
            async with asyncio.timeout(_START_SECONDS):
                capabilities = await query_capabilities(device)
        except TimeoutError:
            await device.stop()
            raise Unavailable(f"the {target} firmware did not answer") from None
        except BaseException:
            await device.stop()
            raise
        self.queues[target] = DeviceQueue(
            target,
            device,
            capabilities,
            emulated,
            self._timeline,
            self._allocator,
            watchdog,
            self.quarantine,
        )

    def require_support(self, plan: Plan) -> None:
        if (plan.opcode, plan.abi_version) not in self.queues[plan.target].capabilities.operations:
            raise Unsupported(
                "operation",
                f"the {plan.target} firmware lacks {plan.operation} at ABI {plan.abi_version}",
            )
        if plan.worst_seconds > (limit := self.queues[plan.target].watchdog.limit).seconds:
            raise ResourceExhausted(
                f"{limit.setting}: this job could take {plan.worst_seconds:.3g} s on a slow core, "
                f"and the limit is {limit.seconds:g}; {plan.advice_on_time}"
            )

    def submit(self, bound: Bound, tenant: Tenant) -> Job:
        job = Job(bound, tenant)
        self._track(job)
        self._timeline.accept(job, self.queues[job.plan.target].push)
        return job

    def submit_graph(self, run: GraphRun) -> GraphRun:
        self._track(run)
        runner = StepRunner(self._submit_step, self._read_condition)
        self._timeline.accept(run, lambda _: run.start(self._timeline, runner))
        return run

    def cancel(self, job: Submission, cause: Error | None = None) -> None:
        """Stops a job that has not reached the device. For any other it is too late."""
        job.doom = job.doom or cause or Cancelled("the job was cancelled before it ran")
        if isinstance(job, GraphRun) and job.step and job.may_stop:
            self.cancel(job.step, job.doom)
        if isinstance(job, Job) and self.queues[job.plan.target].waiting.withdraw(job):
            self._timeline.retire(job, job.doom)

    def abandon(self, job: Submission, cause: Error | None) -> None:
        """For a job whose result nobody can use. It also stops a graph between two steps."""
        if isinstance(job, GraphRun):
            if not job.may_stop:
                job.doom = None  # that came too late, and would now be a false reason
            job.is_abandoned = True
        self.cancel(job, cause)

    def invalidate(self, views: Sequence[View], cause: Error) -> Work[None]:
        """Marks what a refused command would have written, after the work before it."""
        work = Work[None]((), views)
        work.doom = cause
        self._timeline.accept(work, lambda _: None)
        return work

    def copy(
        self,
        reads: Sequence[View],
        writes: Sequence[View],
        action: Callable[[], T],
        after: Submission | None = None,
    ) -> Work[T]:
        """Runs `action` on the CPU when its turn comes. It may touch those views only."""
        work = Work[T](reads, writes)
        self._timeline.accept(work, lambda _: self._copier.start(work, action), after)
        return work

    async def drained(self) -> None:
        await self._timeline.drained()

    async def stop(self) -> None:
        """Ends every job, finished or not, and stops the devices."""
        for job in reversed(list(self._jobs)):  # so that ending one never starts another
            self.abandon(job, Unavailable("the daemon shut down before the job ran"))
        for queue in self.queues.values():
            await queue.device.stop()
        await self.drained()

    def _submit_step(self, bound: Bound, tenant: Tenant) -> Job:
        step = Job(bound, tenant)
        self._timeline.accept_part(step, self.queues[step.plan.target].push)
        return step

    def _read_condition(self, view: View) -> Work[bool]:
        work = Work[bool]([view], ())
        self._timeline.accept_part(
            work, lambda _: self._copier.start(work, lambda: bool(view.cpu_bytes().any()))
        )
        return work

    def _track(self, job: Submission) -> None:
        self._jobs[job] = None
        job.when_retired(lambda: self._finished(job))

    def _finished(self, job: Submission) -> None:
        del self._jobs[job]
        self._on_finished(job)
