"""Accepts jobs and copies in the order that they must take effect, and runs each job's steps."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from evkernels.plan import Plan, Step, Target
from evrun.daemon.devices.capabilities import Capabilities, query_capabilities
from evrun.daemon.devices.device import Device, ModelSource
from evrun.daemon.executor.binding import BoundPlan, ScratchLayout, ScratchSpan, error_in
from evrun.daemon.executor.copier import start_copy
from evrun.daemon.executor.hangs import Quarantine, TimeLimit, Watchdog
from evrun.daemon.executor.job import Job, covering, too_late
from evrun.daemon.executor.model_queues import ModelQueues
from evrun.daemon.executor.needs import JobCharges, JobNeeds
from evrun.daemon.executor.queue import DeviceQueue
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.block import LARGE
from evrun.daemon.memory.budget import CommandCharge
from evrun.daemon.memory.buffer import Buffer, View
from evrun.daemon.memory.bulk import InPieces
from evrun.daemon.memory.copies import reading, writing
from evrun.errors import Cancelled, Error, ResourceExhausted, Unavailable, Unsupported

T = TypeVar("T")

_START_SECONDS = 30


class Executor:
    """Runs jobs without knowing their operations: it handles only descriptors and memory."""

    def __init__(
        self,
        allocator: Allocator,
        on_finished: Callable[[Job], None],
        on_health_change: Callable[[], None],
    ) -> None:
        self.queues: dict[Target, DeviceQueue | ModelQueues] = {}
        self.quarantine = Quarantine(allocator, on_health_change)
        self.allocator = allocator
        self._on_finished = on_finished
        self.timeline = Timeline()
        self.jobs: dict[Job, None] = {}  # those in flight, in order

    async def attach(
        self, target: Target, device: Device, emulated: bool, limit: TimeLimit
    ) -> None:
        """Makes the device serve the target, once its firmware has said what it can run."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                capabilities = await query_capabilities(device)
        except BaseException as error:
            await device.stop()
            if isinstance(error, TimeoutError):
                raise Unavailable(f"the {target} firmware did not answer") from None
            raise
        self.queues[target] = self.new_queue(target, device, capabilities, emulated, limit)

    def new_queue(
        self,
        target: Target,
        device: Device,
        capabilities: Capabilities,
        emulated: bool,
        limit: TimeLimit,
        models: ModelSource | None = None,
    ) -> DeviceQueue:
        return DeviceQueue(
            target,
            device,
            capabilities,
            emulated,
            Watchdog(device, limit),
            self.allocator,
            self.quarantine,
            self._continue,
            models,
        )

    def require_support(self, plan: Plan) -> None:
        """Refuses a plan with a step that its firmware lacks, or that could trip the watchdog."""
        for step in plan.steps:
            if step.model:
                continue  # the model's own library decides
            queue = self.queues[step.target].queue_for(step)
            try:
                _require_operation(queue, step)
            except Unsupported as error:
                raise error_in(step, error) from None
            if step.worst_seconds > (limit := queue.watchdog.limit).seconds:
                too_slow = ResourceExhausted(
                    f"{limit.setting}: this job could take {step.worst_seconds:.3g} s on a slow "
                    f"core, and the limit is {limit.seconds:g}; {step.advice_on_time}"
                )
                raise error_in(step, too_slow)

    def submit_now(
        self, bound: BoundPlan, needs: JobNeeds, tenant: Tenant, command: CommandCharge
    ) -> Job | None:
        """For a job with no inline ports. If it would have to wait, it releases `command`."""
        try:
            charges = JobCharges(needs, tenant, command, self.allocator)
        except ResourceExhausted:
            return None
        if not (layout := bound.scratch):
            return self._accept(bound, tenant, charges, None)
        assert charges.scratch
        with charges.scratch:
            user = _user_of(layout, tenant)
            scratch = self.allocator.allocate_now(layout.size, charges.scratch, user)
        if not scratch:
            charges.release()
            command.release()
            return None
        job = self._accept(bound, tenant, charges, scratch)
        scratch.free()  # the job has leased it
        return job

    async def submit(
        self,
        bound: BoundPlan,
        needs: JobNeeds,
        tenant: Tenant,
        command: CommandCharge,
        payload: Iterable[bytes | memoryview],
        timeout: float | None = None,
    ) -> Job:
        """Accepts a job once all the memory that it will need is counted, so it never runs short.

        It waits if the tenant's earlier commands hold that memory, for up to `timeout` seconds.
        `payload` is the bytes of its inline inputs.
        """
        try:
            charges = await tenant.account.when_room(
                partial(JobCharges, needs, tenant, command, self.allocator), timeout
            )
        except TimeoutError:
            raise too_late(timeout or 0) from None
        if not (layout := bound.scratch):
            return self._accept(bound, tenant, charges, None)
        assert charges.scratch
        user = _user_of(layout, tenant)
        try:
            with charges.scratch:
                scratch = await self.allocator.allocate(layout.size, charges.scratch, user)
        except BaseException:
            charges.release()
            raise

        def views_of(ports: Sequence[ScratchSpan]) -> Iterator[View]:
            return (View(scratch, port.offset, port.size) for port in ports)

        try:
            if layout.inputs:
                pieces = writing(payload, map(View.cpu_bytes, views_of(layout.inputs)))
                upload = InPieces(pieces, layout.input_bytes)
                if layout.input_bytes <= LARGE and not scratch.block.needs_sync:
                    upload()  # nothing else has the scratch yet
                else:
                    self.copy((), covering(layout.inputs, scratch), upload)
            job = self._accept(bound, tenant, charges, scratch)
            if outputs := covering(layout.outputs, scratch):
                # Empty outputs conflict with nothing, so they alone would not wait for the job.
                download = InPieces(reading(views_of(layout.outputs)), layout.output_bytes)
                job.download = self.copy(outputs, (), download, after=job)
            return job
        finally:
            scratch.free()  # the work above has leased it

    def cancel(self, job: Job, cause: Error | None = None) -> None:
        """Stops a job that has not reached a device. For any other it is too late."""
        self._queue_of(job).take_back_followers()
        if not (job.devices or job.is_ahead):
            self.abandon(job, cause)

    def abandon(self, job: Job, cause: Error | None = None) -> None:
        """Stops a job as soon as its device can, because nobody can use its result."""
        self._fail_if_waiting(job, cause or Cancelled("the job was cancelled before it ran"))
        self._queue_of(job).drop_if_paused(job)

    def invalidate(self, views: Sequence[View], cause: Error) -> Work[None]:
        """Marks what a refused command would have written, after the work before it."""
        work: Work[None] = Work((), views, fails_with=cause)
        self.timeline.accept(work, lambda _: None)
        return work

    def copy(
        self,
        reads: Sequence[View],
        writes: Sequence[View],
        action: Callable[[], T],
        after: Job | None = None,
    ) -> Work[T]:
        """Runs `action` on the CPU when its turn comes. It may touch those views only."""
        work: Work[T] = Work(reads, writes)
        retire = partial(self.timeline.retire, work)
        self.timeline.accept(work, lambda _: start_copy(reads, writes, action, retire), after)
        return work

    async def stop(self) -> None:
        """Ends every job, finished or not, and stops the devices."""
        for job in reversed(list(self.jobs)):  # so that ending one never starts another
            self._fail_if_waiting(job, Unavailable("the daemon shut down before the job ran"))
        for queue in self.queues.values():
            await queue.device.stop()
        await self.timeline.drained()

    def _queue_of(self, job: Job) -> DeviceQueue:
        step = job.current.step
        return self.queues[step.target].queue_for(step)

    def _fail_if_waiting(self, job: Job, cause: Error) -> None:
        job.fails_with = job.fails_with or cause
        queue = self._queue_of(job)
        queue.take_back_followers()
        if not job.is_ahead and queue.waiting.withdraw(job):
            self.timeline.retire(job, job.fails_with)

    def _accept(
        self, bound: BoundPlan, tenant: Tenant, charges: JobCharges, scratch: Buffer | None
    ) -> Job:
        job = Job(bound, tenant, charges, scratch, self._finished)
        self.jobs[job] = None
        self.timeline.accept(job, self._continue)
        if job.blockers:
            self._queue_of(job).send_ahead()
        return job

    def _continue(self, job: Job, error: Error | None = None) -> None:
        """Starts the job's next step, or retires the job. `error` is what ended its last step."""
        if error:
            is_cancelled = error is job.fails_with
            self.timeline.retire(job, error if is_cancelled else error_in(job.current.step, error))
            return
        for current in job.steps_left:
            job.current, step = current, current.step
            if job.skipped and not job.skipped.isdisjoint((step.when, *step.reads)):
                job.skip_step()
                continue
            if step.when is None and not job.fails_with:
                self._queue_of(job).push(job)
            elif step.when is None:
                self._start_step(job, runs=True)
            else:
                flag = job.view_of(step.when)
                start_copy([flag], (), partial(_is_nonzero, flag), partial(self._start_step, job))
            return
        self.timeline.retire(job, job.report())

    def _start_step(self, job: Job, runs: bool | Error) -> None:
        """`runs` is what came of reading the step's condition."""
        if isinstance(runs, Error):
            self._continue(job, runs)
        elif not runs:
            job.skip_step()
            # Not at once, because a long run of false conditions would fill the stack.
            asyncio.get_running_loop().call_soon(self._continue, job)
        elif job.fails_with:
            self.timeline.retire(job, job.fails_with)
        else:
            self._queue_of(job).push(job)

    def _finished(self, job: Job) -> None:
        del self.jobs[job]
        self._on_finished(job)


def _require_operation(queue: DeviceQueue, step: Step) -> None:
    capabilities = queue.capabilities
    if (step.opcode, step.abi_version) not in capabilities.operations:
        lack = f"firmware lacks {step.operation} at ABI {step.abi_version}"
        if capabilities.check:  # its kernels are not ours, so no rebuild would help
            lack = f'has no {step.operation} on the {queue.device.name} device; use target="a65"'
            lack += " if the operation has it, or --ev74 soft"
        raise Unsupported("operation", f"the {step.target} {lack}")
    if capabilities.check:
        capabilities.check(step.descriptor)


def _user_of(layout: ScratchLayout, tenant: Tenant) -> object:
    """Memory is not cleared for its last user, but holes and skipped outputs must be zero."""
    return None if layout.must_be_cleared else tenant.memory_user


def _is_nonzero(view: View) -> bool:
    return bool(view.cpu_bytes().any())
