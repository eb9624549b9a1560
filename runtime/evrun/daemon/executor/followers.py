"""Sends a lone tenant's next steps to the device early, so that it never waits for the daemon.

Such a step is a *follower*. Its job goes on waiting, in the queue or in the timeline, until the
step before it has ended. So there is nothing to undo when it is taken back.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from evkernels.plan import Target
from evrun.daemon.devices.device import Completion
from evrun.daemon.executor.fair_queue import FairQueue
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.run import Run
from evrun.errors import Error


class Followers:
    """Those of the step that runs."""

    def __init__(
        self,
        target: Target,
        most: int,
        waiting: FairQueue,
        on_done: Callable[[Run, Completion | Error], None],
    ) -> None:
        self.runs: deque[Run] = deque()
        self._target, self._most, self._waiting, self._on_done = target, most, waiting, on_done

    def send_after(self, running: Run) -> None:
        """Sends as many as the device will take."""
        runs, leader = self.runs, running.pausable
        if not leader:
            return
        last = first = runs[-1] if runs else running
        ready = [job for job in self._waiting.next_jobs(last.job, self._most) if not job.is_ahead]
        ready.reverse()
        for _ in range(self._most - len(runs)):
            job = ready.pop() if ready else self._successor_of(last.job)
            if not job or job.fails_with:
                break
            run = Run(job)
            step, submission, _ = job.current
            if need := step.workspace:  # they run in turn, so one loan serves them all
                run.workspace = block = last.workspace
                if not (block and block.size >= need.size and job.tenant.is_one_client):
                    break
            on_done = partial(self._on_done, run)
            run.pausable = leader.add_follower(submission, run.own_relocations(), on_done)
            if not run.pausable:
                break
            job.is_ahead = True
            runs.append(last := run)
        if last is not first:
            leader.send_followers()

    def forget_taken_back(self) -> None:
        runs = self.runs
        while runs and (last := runs[-1].pausable) and last.is_taken_back:
            run = runs.pop()
            run.job.is_ahead, run.pausable = False, None  # the two refer to each other

    def take_next(self, ended: Run) -> Run | None:
        """The follower that the device goes on to. It takes over the workspace, if it needs it."""
        run = self.runs[0]
        if run.pausable and run.pausable.is_taken_back:
            self.forget_taken_back()
            return None
        self.runs.popleft()
        job = run.job
        job.is_ahead = False
        if run.workspace:
            ended.workspace = None
        if job.start:  # it waits in the timeline, for the job that has ended
            ended.job.let_successor_go()
            next(job.steps_left)
        return run

    def _successor_of(self, last: Job) -> Job | None:
        """The device itself keeps the order of two jobs, if it runs the whole of the first."""
        if len(last.bound.steps) > 1 or not isinstance(successor := last.successor(), Job):
            return None
        step = successor.current.step
        return successor if step.target is self._target and step.when is None else None
