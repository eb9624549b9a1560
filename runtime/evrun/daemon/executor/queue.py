"""One target's queue. It stays in the daemon, and lets the device run one step at a time.

It runs on callbacks. A turn of the event loop costs more than a small job does, so the usual path
from a command to the device, and from a completion to its reply, takes none.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Self

from evkernels.plan import PortNeed, Step, Target
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.device import (
    Completion,
    Device,
    FirmwareLost,
    ModelSource,
    StopUnconfirmed,
    Withdrawn,
)
from evrun.daemon.executor.fair_queue import LEAST_RUN_SECONDS, FairQueue
from evrun.daemon.executor.followers import Followers
from evrun.daemon.executor.habits import BRIEF_SECONDS, LONG_SECONDS
from evrun.daemon.executor.hangs import Quarantine, Watchdog
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.run import Run
from evrun.daemon.memory.allocator import Allocator
from evrun.errors import Error

_DISPATCH_SECONDS = 50e-6  # what any step keeps from the others, however quick its kernel
_MOST_FAILURES_AT_ONCE = 16  # closed sessions can leave thousands of jobs that will not run
_UNCONTENDED_REVIEW_SECONDS = 0.05
# A running step's time is shown this late, since it may have ended while the loop was busy.
_SHOWN_LATE_SECONDS = 0.05
_SLOW_TO_MAP_BYTES = 64 << 20  # page faults can make even a brief step long


@dataclass(eq=False)
class DeviceQueue:
    """Runs the current step of each job that is pushed, and then calls `_on_step_end` once."""

    target: Target
    device: Device
    capabilities: Capabilities
    emulated: bool
    watchdog: Watchdog
    _allocator: Allocator
    _quarantine: Quarantine
    _on_step_end: Callable[[Job, Error | None], None]
    _models: ModelSource | None = None

    def __post_init__(self) -> None:
        self._berths = max(0, self.device.most_paused - 1)
        self.waiting = FairQueue(self._berths)
        self.device_seconds = 0.0  # all that tenants have ever been charged for it
        self._running: Run | None = None
        self._followers = Followers(
            self.target, self.device.most_followers, self.waiting, self._on_done
        )
        self._few_followers = self.device.most_followers // 2
        self._held: dict[Job, Run] = {}  # running or paused, in the order that they began
        self._supplied: dict[Job, Run] = {}  # those that had to wait for a workspace or a model
        self._is_deferring = False  # something under way will call `_advance`
        self._review_timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        """Whether the device holds a step."""
        return bool(self._held)

    @property
    def queued_jobs(self) -> int:
        return len(self.waiting)

    def queue_for(self, step: Step) -> Self:
        return self

    def push(self, job: Job) -> None:
        run = self._running
        if not run:
            if not self._is_deferring and self.device.is_ready and self.waiting.begin_if_idle(job):
                self._begin(Run(job))
            else:
                self.waiting.push(job)
                self._advance()
        elif run.job.tenant is job.tenant:
            self.waiting.push(job)
            self.send_ahead()
        else:
            self.take_back_followers()
            if run.is_watched:
                self._meter(run)  # first, since nobody is to blame for the time that it ran alone
                self.waiting.push(job)
                self._review(run)
            else:
                self.waiting.push(job)
                self._watch(run)

    def send_ahead(self) -> None:
        """Call it when a job may have become able to follow the step that runs."""
        if len(self._followers.runs) > self._few_followers:
            return  # they go in bursts, so that the firmware is woken once for many small steps
        run = self._running
        if run and not (self.waiting.is_contended or run.job.fails_with):
            self._followers.send_after(run)

    def take_back_followers(self) -> None:
        """Afterwards, a job that `is_ahead` has been started by the device."""
        if self._followers.runs and (run := self._running) and run.pausable:
            run.pausable.take_back_followers()
            self._followers.forget_taken_back()

    def drop_if_paused(self, job: Job) -> None:
        """For a job that is to fail. A step that runs is dropped when it is next reviewed."""
        if (run := self._held.get(job)) and run is not self._running:
            self._withdraw(run)

    def _advance(self) -> None:
        if self._is_deferring:
            return
        self._is_deferring = True
        for _ in range(_MOST_FAILURES_AT_ONCE):
            if self._running or not (job := self.waiting.peek()):
                self._is_deferring = False
                return
            if job not in self._held and self._is_full_for(job):
                job = next(reversed(self._held))  # it is evicted if it proves to be long
            if job not in self._held and not self.device.is_ready:
                self._spawn(self._wait_for_device())
                return
            self.waiting.pop(job)
            self._serve(job)
        self._is_deferring = False
        asyncio.get_running_loop().call_soon(self._advance)

    async def _wait_for_device(self) -> None:
        try:
            await self.device.ready()
        except Error as error:
            # Each failed start costs one job, so every wait ends.
            if (job := self.waiting.peek()) and job not in self._held:
                self.waiting.pop(job)
                self._finish(self._new_run(job), error.with_traceback(None))
        self._is_deferring = False
        self._advance()

    def _serve(self, job: Job) -> None:
        """Resumes or begins the step that has just been popped."""
        if run := self._held.get(job):
            assert run.pausable
            run.pausable.resume()
            self._start_clocks(run)
        else:
            self._begin(self._new_run(job))

    def _begin(self, run: Run) -> None:
        job = run.job
        step, submission, _ = job.current
        try:
            if job.fails_with:
                raise job.fails_with
            if (need := step.workspace) and not run.workspace:
                charge, user = job.tenant.workspaces[self.target], job.tenant.memory_user
                run.workspace = self._allocator.lend_now(need.size, charge, user)
                if not run.workspace:
                    self._spawn(self._wait_for(run, self._borrow_workspace(run, need)))
                    return
            if step.model and self._models and not self._models.holds(step.model):
                self._spawn(self._wait_for(run, self._models.load_again(step.model)))
                return
            own = run.own_relocations()
            run.pausable = self.device.submit(submission, own, partial(self._on_done, run))
        except Error as error:
            self._finish(run, error.with_traceback(None))
        else:
            self._hold(run)

    def _hold(self, run: Run) -> None:
        job = run.job
        if self.device.name not in job.devices:
            job.devices += (self.device.name,)
        job.emulated |= self.emulated
        self._held[job] = run
        self._start_clocks(run)
        if job.dependents or self.waiting:
            self.send_ahead()

    def _new_run(self, job: Job) -> Run:
        return self._supplied.pop(job) if job in self._supplied else Run(job)

    async def _borrow_workspace(self, run: Run, need: PortNeed) -> None:
        tenant = run.job.tenant
        charge = tenant.workspaces[self.target]
        run.workspace = await self._allocator.lend(need.size, charge, tenant.memory_user)

    async def _wait_for(self, run: Run, supply: Awaitable[None]) -> None:
        """Other tenants' steps run meanwhile, and the watchdog does not count the time."""
        job = run.job
        try:
            await supply
            if job.fails_with:
                raise job.fails_with
        except Error as error:
            self._finish(run, error.with_traceback(None))
        else:
            self._supplied[job] = run
            self.waiting.put_back(job)
        self._advance()

    def _start_clocks(self, run: Run) -> None:
        job = run.job
        self._running, run.resumed_at = run, time.monotonic()
        job.queue_seconds += run.resumed_at - job.waiting_since
        if self._models:
            self.watchdog.start_model(job.current.step)
        else:
            self.watchdog.start(run.held_seconds)
        if (
            run.is_watched
            or job.current.step.worst_seconds > BRIEF_SECONDS
            or self.waiting.is_contended
        ):
            self._watch(run)

    def _stop_clocks(self, run: Run) -> None:
        self._running = None
        run.job.waiting_since = now = time.monotonic()
        run.held_seconds += now - run.resumed_at
        self.watchdog.stop()

    def _watch(self, run: Run) -> None:
        """Makes sure that a step which may be long will be reviewed. One timer serves many."""
        if not run.pausable:
            return
        is_contended = self.waiting.is_contended
        if not run.is_watched:
            job = run.job
            if job.current.step.worst_seconds <= BRIEF_SECONDS and not (
                is_contended and _may_stall(job)
            ):
                return
            run.is_watched = True
            run.pausable.busy_seconds()
        if self._review_timer and not is_contended:
            return
        loop = asyncio.get_running_loop()
        due = loop.time() + (LEAST_RUN_SECONDS if is_contended else _UNCONTENDED_REVIEW_SECONDS)
        if timer := self._review_timer:
            if timer.when() <= due:
                return
            timer.cancel()
        self._review_timer = loop.call_at(due, self._on_review_due)

    def _on_review_due(self) -> None:
        self._review_timer = None
        if (run := self._running) and run.is_watched:
            self._meter(run)
            self._review(run)

    def _meter(self, run: Run) -> None:
        """Time for which the firmware was kept off the CPU is not held against its tenant."""
        assert run.pausable
        self._count(run, min(run.seconds_so_far(), run.pausable.busy_seconds()))
        self._show(run, run.used_seconds - _SHOWN_LATE_SECONDS)

    def _review(self, run: Run) -> None:
        """Drops the running step if nobody wants it, or pauses it if it is another's turn."""
        if run.job.fails_with:
            self.take_back_followers()
        if self._followers.runs:
            pass  # either nothing is to be done, or the step has ended and we are about to hear
        elif run.job.fails_with and run.used_seconds >= LONG_SECONDS:
            self._withdraw(run)
        elif (rival := self.waiting.rival_of(run.job)) and self._make_room(rival, run):
            assert run.pausable
            run.pausable.pause()
            self._stop_clocks(run)
            self.waiting.pop(rival)
            self.waiting.put_back(run.job)
            self._serve(rival)
        if self._running:
            self._watch(self._running)
        else:
            self._advance()

    def _make_room(self, rival: Job, running: Run) -> bool:
        """Whether the rival can run now. If not, this brings that nearer."""
        if rival in self._held:
            return True
        if self._is_full_for(rival):
            seconds = running.seconds_so_far()
            if not (victim := self.waiting.choose_victim(list(self._held), running.job, seconds)):
                return False
            self._withdraw(self._held[victim])
        if not self.device.is_ready:
            self.device.prepare_spare()
            return False
        return running is self._running

    def _is_full_for(self, job: Job) -> bool:
        """The last place is for tenants that are known to be light, to spare them an eviction."""
        return len(self._held) > self._berths + self.waiting.is_known_as_light(job)

    def _withdraw(self, run: Run) -> None:
        assert run.pausable
        self._let_go(run)
        run.pausable.withdraw()

    def _let_go(self, run: Run) -> None:
        if run is self._running:
            self._stop_clocks(run)
        else:
            self.waiting.hold(run.job)
        self._held.pop(run.job, None)

    def _on_done(self, run: Run, outcome: Completion | Error) -> None:
        job = run.job
        self._let_go(run)
        follower = self._followers.take_next(run) if self._followers.runs else None
        if isinstance(outcome, Error):
            error, seconds = outcome, run.pausable and run.pausable.firmware_seconds
            if not isinstance(seconds, float):
                seconds = run.held_seconds
        else:
            error, seconds = None, outcome.kernel_seconds
        self._show(run, seconds)
        if (early := seconds - run.held_seconds) > 0:  # a follower begins before we hear so
            job.queue_seconds = max(0, job.queue_seconds - early)
        if seconds > LEAST_RUN_SECONDS:  # which may have been the host's doing
            if run.pausable and run.is_watched:
                seconds = min(seconds, run.pausable.busy_seconds())
            else:
                seconds = min(seconds, max(job.current.step.worst_seconds, LEAST_RUN_SECONDS))
        seconds += _DISPATCH_SECONDS
        if error or self.waiting.is_contended:
            self._count(run, seconds)
            # The tenant's next step must be in line before the next turn is given.
            was_deferring, self._is_deferring = self._is_deferring, True
            self._finish(run, error, follower)
            self._is_deferring = was_deferring
            self._advance()
            return
        if run.workspace:
            self._allocator.end_loan(run.workspace)
        if follower and self.waiting.go_on_alone(job, seconds - run.used_seconds, follower.job):
            self._hold(follower)
        else:
            self._count(run, seconds)
            has_more = self.waiting.finish(job, run.held_seconds)
            if follower:
                self._promote(follower)
            elif has_more:
                self._advance()  # first, so that the device works while we answer
        self._on_step_end(job, None)

    def _promote(self, follower: Run) -> None:
        """The device has gone on to it, so this is its turn whoever else waits."""
        self.waiting.begin_out_of_turn(follower.job)
        self._hold(follower)

    def _count(self, run: Run, total_seconds: float) -> None:
        if total_seconds > run.used_seconds:
            self.waiting.charge(run.job, total_seconds - run.used_seconds)
            run.used_seconds = total_seconds

    def _show(self, run: Run, total_seconds: float) -> None:
        if (more := total_seconds - run.shown_seconds) > 0:
            run.shown_seconds = total_seconds
            run.job.kernel_seconds += more
            run.job.tenant.device_seconds += more
            self.device_seconds += more

    def _finish(self, run: Run, error: Error | None, follower: Run | None = None) -> None:
        job = run.job
        if isinstance(error, StopUnconfirmed):
            self._quarantine.hold(job, run.workspace, error.stopped)
        elif run.workspace:
            self._allocator.end_loan(run.workspace)
        is_withdrawn = isinstance(error, Withdrawn)
        # No output overlaps an input, so an evicted step can run again from its start.
        must_run_again = is_withdrawn and not job.fails_with
        self.waiting.finish(job, run.held_seconds, must_run_again)
        if follower:
            self._promote(follower)
        if isinstance(error, FirmwareLost) and job.tenant.on_fault:
            job.tenant.on_fault()
        if not must_run_again:
            self._on_step_end(job, job.fails_with if is_withdrawn else error)

    def _spawn(self, steps: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(steps))
        task.add_done_callback(self._tasks.discard)


def _may_stall(job: Job) -> bool:
    submission = job.current.submission
    return submission.needs_sync or any(
        block.size > _SLOW_TO_MAP_BYTES for block in submission.blocks
    )
