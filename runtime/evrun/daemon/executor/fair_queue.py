"""Decides whose step a device runs next, and when a running step must make way.

Tenants share the device equally, by the time that their steps take. There are three exceptions.

- A *light* tenant goes first. `Habits` says which are light.
- Background tenants get what the others leave, and a small fixed share.
- A device can keep only a few steps paused, so a step that is known to be long waits for a *berth*.
  There is always room for more steps than there are berths. A step that has no berth can be
  evicted, and then runs again from its start. One that has a berth never is.
"""

import math
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from evrun.daemon.executor.habits import LONG_SECONDS, STRANGERS_MERIT, Habits
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.rota import Line, Rota, Seat, new_rank
from evrun.daemon.executor.tenant import Tenant

LEAST_RUN_SECONDS = 0.002  # before a step is paused for a tenant that is known to be light

_TURN_SECONDS = 0.001  # a run of small jobs from one tenant lets their completions share a message
_SLICE_SECONDS = 0.01  # how far a long step may get ahead of another
_GRACE_SECONDS = 0.1  # so that one slow frame does not send a camera behind all the long steps
# Each share is a part of the time of those who go first, and is paid once that much is owed.
_BUSY_SHARE, _BUSY_DUE = 1 / 3, 0.008
_BACKGROUND_SHARE, _BACKGROUND_DUE = 1 / 19, 0.004


class _Class:
    """The tenants of one priority."""

    def __init__(self) -> None:
        self.turns = Rota["_Standing"](_TURN_SECONDS)
        self.for_berths = Rota["_Standing"]()
        self.berths = 0  # that they hold

    @property
    def has_waiters(self) -> bool:
        return bool(self.turns.members or self.for_berths.members)


class _Standing:
    """One tenant's jobs and history on one device."""

    def __init__(self, peers: _Class) -> None:
        self.peers = peers
        self.jobs: OrderedDict[Job, None] = OrderedDict()
        self.current: Job | None = None  # from `pop` until `finish`
        self.used = 0.0  # by the current step
        self.turn_seat, self.berth_seat = Seat(), Seat()
        self.has_berth = False
        self.habits = Habits()
        self.idle_since = time.monotonic()
        self.credit = 0.0  # its step is light until it has used this
        self.merit = 0.0
        self.is_served_as_light = False

    @property
    def is_known_as_light(self) -> bool:
        return self.merit > STRANGERS_MERIT

    def next_job(self) -> Job:
        return self.current or next(iter(self.jobs))


class FairQueue:
    """A tenant has at most one step in progress, from `pop` until `finish`."""

    def __init__(self, berths: int = 0) -> None:
        """With no berths, steps are never paused, and none waits for one."""
        self._berths = berths
        self._standings = weakref.WeakKeyDictionary[Tenant, _Standing]()
        self._active: dict[Tenant, _Standing] = {}  # those with a job waiting or in progress
        self._normal, self._background = _Class(), _Class()
        self._light = Line[_Standing]()  # they wait for their ordinary turns as well
        self._alone: _Standing | None = None  # the only active tenant waits here, in no line
        # A tenant that has the device to itself is not judged or ranked until that matters.
        self._unjudged: _Standing | None = None
        self._unranked_seconds = 0.0
        self._owed_to_busy = self._owed_to_background = 0.0
        self._count = 0
        self.is_contended = False  # whether more than one tenant is active

    def __len__(self) -> int:
        """The jobs whose step has not begun."""
        return self._count

    def is_known_as_light(self, job: Job) -> bool:
        standing = self._active[job.tenant]
        return standing.credit > 0 and standing.is_known_as_light

    def push(self, job: Job) -> None:
        tenant = job.tenant
        self._count += 1
        if standing := self._active.get(tenant):
            standing.jobs[job] = None
            return
        self._judge_lone_tenant()
        standing = self._active[tenant] = self._standings.get(tenant) or self._enrol(tenant)
        self.is_contended = len(self._active) > 1
        standing.jobs[job] = None
        standing.peers.turns.catch_up(standing.turn_seat)
        standing.habits.note_rest(time.monotonic() - standing.idle_since)
        if alone := self._alone:
            self._alone = None
            self._line_up(alone)
        self._line_up(standing)

    def begin_if_idle(self, job: Job) -> bool:
        """Does what `push` and then `pop` would, if there is no other job."""
        if self._active:
            return False
        tenant = job.tenant
        standing = self._active[tenant] = self._standings.get(tenant) or self._enrol(tenant)
        if standing is not self._unjudged:
            self._judge_lone_tenant()
            self._unjudged = standing
        standing.current, standing.used = job, 0
        standing.habits.note_rest(time.monotonic() - standing.idle_since)
        if not job.devices:
            standing.habits.note_job()
        return True

    def begin_out_of_turn(self, job: Job) -> None:
        """For a step that the device has begun by itself, whether or not it was pushed."""
        if not self.begin_if_idle(job):
            standing = self._active.get(job.tenant)
            if not (standing and job in standing.jobs):
                self.push(job)
            self.pop(job)

    def go_on_alone(self, job: Job, seconds: float, follower: Job) -> bool:
        """Does `charge`, `finish` and `begin_out_of_turn` at once, if the tenant is alone."""
        standing = self._unjudged
        if not standing or standing.current is not job:
            return False
        self._unranked_seconds += seconds
        self._owed_to_busy = 0
        standing.habits.note_step(job.current.step, standing.used + seconds, False)
        if follower in standing.jobs:
            del standing.jobs[follower]
            self._count -= 1
        standing.current, standing.used = follower, 0
        if not follower.devices:
            standing.habits.note_job()
        return True

    def next_jobs(self, job: Job, most: int) -> Iterable[Job]:
        """The first jobs that wait behind this one, of its own tenant."""
        return islice(self._active[job.tenant].jobs, most)

    def withdraw(self, job: Job) -> bool:
        """Takes the job out, if its step has not begun."""
        standing = self._active.get(job.tenant)
        if not standing or job not in standing.jobs:
            return False
        was_next = standing.next_job() is job
        del standing.jobs[job]
        self._count -= 1
        if was_next:
            self._leave_lines(standing)
            self._move_on(job.tenant, standing)
        return True

    def peek(self) -> Job | None:
        """The job whose step should begin or resume next."""
        standing = self._alone or (self._first() if self._active else None)
        return standing.next_job() if standing else None

    def pop(self, job: Job) -> None:
        """Takes the job that `peek` has just given."""
        standing = self._active[job.tenant]
        if standing is self._alone:
            self._alone, self._unjudged = None, standing
        else:
            standing.is_served_as_light = self._may_go_ahead(standing)
            self._leave_lines(standing)
        if not standing.current:
            del standing.jobs[job]
            self._count -= 1
            standing.current, standing.used = job, 0
            if not job.devices:
                standing.habits.note_job()

    def put_back(self, job: Job) -> None:
        """For a step in progress that waits for the device again."""
        self._judge_lone_tenant()
        standing = self._active[job.tenant]
        if not standing.used:
            self._join_turns(standing)
        elif standing.used < LONG_SECONDS:  # it goes on first, so that short steps never pile up
            standing.peers.turns.join(standing, new_rank(-math.inf))
        else:
            standing.peers.turns.join(standing, standing.turn_seat.rank)

    def hold(self, job: Job) -> None:
        """Undoes `put_back`."""
        self._leave_lines(self._active[job.tenant])

    def finish(self, job: Job, held_seconds: float = 0, must_run_again: bool = False) -> bool:
        """Says whether any other step waits, or is in progress.

        `held_seconds` is how long the step kept the device, the daemon's lag included.
        """
        standing = self._active[job.tenant]
        standing.current = None
        if standing is not self._unjudged:
            self._leave_lines(standing)
        if self._owed_to_busy and not standing.is_served_as_light:
            # Or repaying it in steps of microseconds would keep light tenants waiting for long.
            self._owed_to_busy = max(0, self._owed_to_busy - max(0, held_seconds - standing.used))
        if standing.used or must_run_again:
            standing.habits.note_step(job.current.step, standing.used, must_run_again)
        if must_run_again:
            standing.jobs[job] = None
            standing.jobs.move_to_end(job, last=False)
            self._count += 1
        self._move_on(job.tenant, standing)
        return bool(self._active)

    def charge(self, job: Job, seconds: float) -> None:
        """Counts time that a step in progress has used."""
        standing = self._active[job.tenant]
        standing.used += seconds
        if standing is self._unjudged:
            self._unranked_seconds += seconds
            self._owed_to_busy = 0
            return
        peers = standing.peers
        as_light = min(seconds, standing.credit) if standing.is_served_as_light else 0
        standing.credit = max(0, standing.credit - seconds)
        if seconds > as_light:
            peers.turns.charge(standing.turn_seat, seconds - as_light)
        if standing.has_berth:
            peers.for_berths.charge(standing.berth_seat, seconds)
        if len(self._active) == 1:
            self._owed_to_busy = 0
        else:
            self._settle_with_busy(standing, seconds, as_light)
            self._settle_with_background(standing, seconds)

    def rival_of(self, job: Job) -> Job | None:
        """The job for which this running one should be paused, if there is one."""
        self._judge_lone_tenant()
        running = self._active[job.tenant]
        if running.used >= LONG_SECONDS and not running.has_berth and self._has_berth_for(running):
            self._give_berth(running)
        if running.credit > 0 or not (rival := self._first()):
            return None
        return rival.next_job() if self._must_yield(running, rival) else None

    def choose_victim(self, held: list[Job], running: Job, running_seconds: float) -> Job | None:
        """Which of the steps that fill the device to evict, if any may be evicted yet.

        `running_seconds` is wall time, so that a busy host does not prolong the rival's wait.
        """
        may_be_short = running_seconds < LONG_SECONDS and not running.tenant.is_background
        for job in reversed(held):
            if not self._active[job.tenant].has_berth and not (job is running and may_be_short):
                return job
        return None

    def _enrol(self, tenant: Tenant) -> _Standing:
        peers = self._background if tenant.is_background else self._normal
        standing = self._standings[tenant] = _Standing(peers)
        return standing

    def _judge_lone_tenant(self) -> None:
        if not (standing := self._unjudged):
            return
        standing.peers.turns.catch_up(standing.turn_seat)
        standing.peers.turns.charge(standing.turn_seat, self._unranked_seconds)
        self._unjudged, self._unranked_seconds = None, 0.0
        if job := standing.current:
            self._judge(standing, job, has_job_begun=True, has_backlog=bool(standing.jobs))
            standing.is_served_as_light = self._may_go_ahead(standing)
            standing.credit = max(0, standing.credit - standing.used)

    def _judge(self, standing: _Standing, job: Job, has_job_begun: bool, has_backlog: bool) -> None:
        if standing.peers is self._normal:
            standing.credit, standing.merit = standing.habits.lightness(
                job.current.step, has_job_begun, has_backlog
            )

    def _settle_with_busy(self, served: _Standing, seconds: float, as_light: float) -> None:
        owed = self._owed_to_busy
        if served.is_served_as_light and not self._berths:
            owed += seconds * _BUSY_SHARE
        elif served.is_served_as_light and served.used < LONG_SECONDS:
            owed += as_light * _BUSY_SHARE  # for the rest, it could be paused for a light tenant
        else:
            owed -= seconds
        self._owed_to_busy = min(max(0, owed), 3 * _BUSY_DUE)

    def _settle_with_background(self, served: _Standing, seconds: float) -> None:
        if served.peers is self._normal:
            if self._background.turns.members:
                self._owed_to_background += seconds * _BACKGROUND_SHARE
        elif self._normal.has_waiters:
            self._owed_to_background -= seconds
        else:
            self._owed_to_background = min(0, self._owed_to_background)

    def _must_yield(self, running: _Standing, rival: _Standing) -> bool:
        is_rival_light = self._may_go_ahead(rival)
        if running.peers is self._background and rival.peers is self._normal:
            return is_rival_light or self._owed_to_background <= 0
        if is_rival_light and rival.is_known_as_light:
            return running.used >= LEAST_RUN_SECONDS
        expected = running.habits.estimate(running.next_job().current.step)
        is_usually_light = running.is_known_as_light and expected > 0
        if running.used < (_GRACE_SECONDS if is_usually_light else LONG_SECONDS):
            return False
        if is_rival_light:
            return True
        if running.peers is not rival.peers:
            return self._owed_to_background >= _BACKGROUND_DUE
        if not running.has_berth and running.used < LONG_SECONDS + expected:
            return False  # it may be about to end, and would be the one to be evicted
        lead = _SLICE_SECONDS if rival.used >= LONG_SECONDS and rival.current else 0
        return running.turn_seat.seconds > rival.turn_seat.seconds + lead

    def _first(self) -> _Standing | None:
        if self._alone:
            return self._alone
        for peers in self._background, self._normal:
            while (
                peers.for_berths.members
                and (standing := peers.for_berths.first())
                and self._has_berth_for(standing)
            ):
                peers.for_berths.leave(standing)
                self._give_berth(standing)
                peers.turns.catch_up(standing.turn_seat)
                self._join_turns(standing)
        if (light := self._light.first()) and self._may_go_ahead(light):
            return light
        first, second = self._normal, self._background
        if self._owed_to_background >= _BACKGROUND_DUE:
            first, second = second, first
        return first.turns.first() or second.turns.first()

    def _may_go_ahead(self, standing: _Standing) -> bool:
        """Strangers stop sooner, so that known tenants never wait for what strangers have taken."""
        due = 2 * _BUSY_DUE if standing.is_known_as_light else _BUSY_DUE
        return standing.credit > 0 and self._owed_to_busy < due

    def _has_berth_for(self, standing: _Standing) -> bool:
        """Background steps last twenty times as long, so they may hold only one."""
        if standing.peers is self._background and self._background.berths:
            return False
        return self._normal.berths + self._background.berths < self._berths

    def _give_berth(self, standing: _Standing) -> None:
        standing.has_berth = True
        standing.peers.berths += 1

    def _move_on(self, tenant: Tenant, standing: _Standing) -> None:
        """Call it when the step that the tenant ran, or waited to run, has gone."""
        if had_berth := standing.has_berth:
            standing.has_berth = False
            standing.peers.berths -= 1
        if standing.jobs:
            self._line_up(standing, had_berth)
        else:
            standing.idle_since = time.monotonic()
            del self._active[tenant]
            self.is_contended = len(self._active) > 1

    def _line_up(self, standing: _Standing, had_berth: bool = False) -> None:
        if len(self._active) == 1:
            self._alone = standing
            return
        job = standing.next_job()
        self._judge(standing, job, bool(job.devices), len(standing.jobs) > 1)
        if self._berths and standing.habits.estimate(job.current.step) >= LONG_SECONDS:
            if not had_berth:
                standing.peers.for_berths.catch_up(standing.berth_seat)
            standing.peers.for_berths.join(standing, standing.berth_seat.rank)
        else:
            self._join_turns(standing)

    def _join_turns(self, standing: _Standing) -> None:
        standing.peers.turns.join(standing, standing.turn_seat.rank)
        if standing.credit > 0:
            self._light.join(standing, new_rank(-standing.merit))

    def _leave_lines(self, standing: _Standing) -> None:
        if standing is self._alone:
            self._alone = None
        elif standing in standing.peers.turns.members:
            standing.peers.turns.leave(standing)
            self._light.leave(standing)
        else:
            standing.peers.for_berths.leave(standing)
