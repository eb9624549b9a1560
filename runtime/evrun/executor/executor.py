"""Accepts jobs and copies, in the order that they must take effect."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import structlog

from evkernels.plan import Plan, Target
from evrun.devices.capabilities import query_capabilities
from evrun.devices.device import Device
from evrun.errors import Cancelled, DeviceFault, Error, ResourceExhausted, Unavailable, Unsupported
from evrun.executor.binding import Bound
from evrun.executor.job import Job, Tenant
from evrun.executor.quarantine import Quarantine
from evrun.executor.queue import DeviceQueue
from evrun.executor.timeline import Timeline, Work
from evrun.executor.watchdog import TimeLimit, Watchdog
from evrun.memory.allocator import Allocator
from evrun.memory.block import LARGE
from evrun.memory.buffer import View
from evrun.memory.cpu_access import cpu_access

T = TypeVar("T")

_START_SECONDS = 30

_log = structlog.get_logger()


class Executor:
    def __init__(
        self,
        allocator: Allocator,
        on_finished: Callable[[Job], None],
        on_health_change: Callable[[], None],
    ) -> None:
        self.queues: dict[Target, DeviceQueue] = {}
        self.quarantine = Quarantine(allocator.usage, on_health_change)
        self._allocator = allocator
        self._copies: set[asyncio.Task[None]] = set()
        self._on_finished = on_finished
        self._timeline = Timeline()
        self._jobs: dict[Job, None] = {}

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
                f"and the limit is {limit.seconds:g}; split it into smaller jobs"
            )

    def submit(self, bound: Bound, tenant: Tenant) -> Job:
        job = Job(bound, tenant)
        self._jobs[job] = None
        job.when_retired(lambda: self._finished(job))
        self._timeline.accept(job, self.queues[job.plan.target].push)
        return job

    def cancel(self, job: Job, cause: Error | None = None) -> None:
        """Stops a job that has not reached the device. For any other it is too late."""
        job.doom = job.doom or cause or Cancelled("the job was cancelled before it ran")
        if self.queues[job.plan.target].waiting.withdraw(job):
            self._timeline.retire(job, job.doom)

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
        after: Job | None = None,
    ) -> Work[T]:
        """Runs `action` on the CPU when its turn comes. It may touch those views only."""
        work = Work[T](reads, writes)

        def attempt() -> T | Error:
            try:
                return action()
            except Exception:
                _log.exception("copy failed unexpectedly")
                return DeviceFault("the daemon failed while copying; see its log")

        async def in_sync(is_small: bool) -> None:
            blocks = {view.buffer.block: False for view in reads}
            try:
                async with cpu_access(blocks | {view.buffer.block: True for view in writes}):
                    outcome = attempt() if is_small else await asyncio.to_thread(attempt)
            except Error as error:
                outcome = error
            self._timeline.retire(work, outcome)

        def start(_: object) -> None:
            views = (*reads, *writes)
            is_small = sum(view.size for view in views) <= LARGE
            if any(view.buffer.block.needs_sync for view in views):
                self._copies.add(task := asyncio.create_task(in_sync(is_small)))
                task.add_done_callback(self._copies.discard)
            elif is_small:
                self._timeline.retire(work, attempt())
            else:
                running = asyncio.get_running_loop().run_in_executor(None, attempt)
                running.add_done_callback(lambda _: self._timeline.retire(work, running.result()))

        self._timeline.accept(work, start, after)
        return work

    async def drained(self) -> None:
        await self._timeline.drained()

    async def stop(self) -> None:
        """Ends every job, finished or not, and stops the devices."""
        for job in reversed(list(self._jobs)):  # so that ending one never starts another
            self.cancel(job, Unavailable("the daemon shut down before the job ran"))
        for queue in self.queues.values():
            await queue.device.stop()
        await self.drained()

    def _finished(self, job: Job) -> None:
        del self._jobs[job]
        self._on_finished(job)
