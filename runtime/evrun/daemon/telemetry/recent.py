"""What each client and device has done in the last few seconds, in a fixed amount of memory."""

import math
from array import array
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from time import monotonic, thread_time
from typing import NamedTuple

import numpy as np

from evkernels.plan import Target
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.state import DaemonState
from evrun.errors import Error

# The window is the slot that is being filled, and the two before it.
_SLOTS, _SLOT_SECONDS = 3, 2
_SHORTEST_RATE_SECONDS = 1  # or a new client's first job would look like a flood

# A percentile is the middle of its bucket, which is within 6% of any time from 1 µs to a minute.
_BUCKETS, _GROWTH = 160, 1.12
_MIDDLES = 1e-6 * _GROWTH ** np.arange(_BUCKETS)
_EDGES: list[float] = (_MIDDLES[:-1] * math.sqrt(_GROWTH)).tolist()
_NO_COUNTS = array("I", [0]) * (2 * _BUCKETS)  # of queue times, and then of kernel times


class Totals(NamedTuple):
    jobs: int = 0
    nbytes: int = 0
    device_seconds: float = 0
    loop_seconds: float = 0
    refusals: int = 0


class Activity:
    """One tenant's."""

    __slots__ = ("counts", "first_job_at", "jobs", "marks", "nbytes")

    def __init__(self) -> None:
        self.jobs = self.nbytes = 0
        self.first_job_at = 0.0
        self.marks = deque([Totals()], _SLOTS)  # at the start of each slot
        self.counts = deque([_NO_COUNTS[:] for _ in range(_SLOTS)], _SLOTS)

    def rate_seconds(self, now: float, window_seconds: float) -> float:
        """The time over which its jobs in the window came."""
        return max(_SHORTEST_RATE_SECONDS, min(window_seconds, now - self.first_job_at))


class Window:
    """It moves only when it is told the time, which happens often while there is any work."""

    def __init__(self, state: DaemonState) -> None:
        self._tenants = state.tenants
        self._queues = state.executor.queues
        self._activities: dict[Tenant, Activity] = {}
        self._started = monotonic()
        self._slot = 0
        self._lags = deque([0.0], _SLOTS)  # the worst in each slot
        self._cpu_marks = deque([thread_time()], _SLOTS)
        self._device_marks = deque([dict.fromkeys(self._queues, 0.0)], _SLOTS)

    @property
    def worst_lag(self) -> float:
        return max(self._lags)

    @property
    def loop_cpu_seconds(self) -> float:
        return thread_time() - self._cpu_marks[0]

    def device_seconds_before(self, target: Target) -> float:
        """The device's total when the window began."""
        return self._device_marks[0][target]

    def activity_of(self, tenant: Tenant) -> Activity:
        if not (activity := self._activities.get(tenant)):
            activity = Activity()
            if tenant in self._tenants:  # a job can outlive its session
                self._activities[tenant] = activity
        return activity

    def forget(self, tenant: Tenant) -> None:
        self._activities.pop(tenant, None)

    def count_job(self, job: Job) -> None:
        activity = self._activities.get(job.tenant) or self.activity_of(job.tenant)
        counts, report = activity.counts[-1], job.outcome
        if isinstance(report, Error):  # the longest waits are those that end in a timeout
            counts[bisect(_EDGES, job.report().queue_seconds)] += 1
            return
        counts[bisect(_EDGES, report.queue_seconds)] += 1
        counts[bisect(_EDGES, report.kernel_seconds) + _BUCKETS] += 1
        if not activity.jobs:
            activity.first_job_at = monotonic() - report.queue_seconds - report.kernel_seconds
        bytes_in, bytes_out = job.bound.plan.port_bytes
        activity.jobs += 1
        activity.nbytes += bytes_in + bytes_out

    def count_lag(self, seconds: float) -> None:
        self.move_to(monotonic())
        self._lags[-1] = max(self._lags[-1], seconds)

    def move_to(self, now: float) -> float:
        """Returns the window's length in seconds."""
        slot = int((now - self._started) / _SLOT_SECONDS)
        if slot > self._slot:
            self._start_slots(min(slot - self._slot, _SLOTS))
            self._slot = slot
        return now - self._started - max(0, slot + 1 - _SLOTS) * _SLOT_SECONDS

    def _start_slots(self, count: int) -> None:
        devices = {target: queue.device_seconds for target, queue in self._queues.items()}
        self._device_marks.extend([devices] * count)
        self._cpu_marks.extend([thread_time()] * count)
        self._lags.extend([0.0] * count)
        for tenant in self._tenants:
            own = self.activity_of(tenant)
            totals = Totals(
                own.jobs, own.nbytes, tenant.device_seconds, tenant.share.seconds, tenant.refusals
            )
            for _ in range(count):
                own.marks.append(totals)
                own.counts.append(_NO_COUNTS[:])


def percentiles_of(activities: Sequence[Activity]) -> list[list[float]]:
    """For each: p50 and p99 of its queue times, and then of its kernel times. Zero for no jobs."""
    joined = b"".join([counts for activity in activities for counts in activity.counts])
    slots = np.frombuffer(joined, np.uintc).reshape(-1, _SLOTS, 2, _BUCKETS)
    so_far = slots.sum(axis=1, dtype=np.uintc).cumsum(axis=-1, dtype=np.uintc)
    jobs = so_far[..., -1:]
    ranks = jobs - jobs // 2, jobs - jobs // 100
    buckets = np.stack([(so_far >= rank).argmax(axis=-1) for rank in ranks], axis=-1)
    rows: list[list[float]] = np.where(jobs, _MIDDLES[buckets], 0).reshape(-1, 4).tolist()
    return rows
