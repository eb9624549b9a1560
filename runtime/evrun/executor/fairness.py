"""Decides whose job is next: that of the tenant which has had the least device time."""

from collections import OrderedDict

from evkernels.plan import Target
from evrun.executor.job import Job, Tenant


class FairQueue:
    """Start-time fair queueing. A tenant that was idle has saved up no claim."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._waiting: dict[Tenant, OrderedDict[Job, None]] = {}
        self._now = 0.0  # the virtual time at which the last job started
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def push(self, job: Job) -> None:
        tenant = job.tenant
        if tenant not in self._waiting:
            self._waiting[tenant] = OrderedDict()
            own = tenant.virtual_seconds.get(self._target, 0)
            tenant.virtual_seconds[self._target] = max(own, self._now)
        self._waiting[tenant][job] = None
        self._count += 1

    def pop(self) -> Job:
        waiting = self._waiting
        tenant = (
            min(waiting, key=self._virtual_seconds) if len(waiting) > 1 else next(iter(waiting))
        )
        self._now = tenant.virtual_seconds[self._target]
        job, _ = waiting[tenant].popitem(last=False)
        if not waiting[tenant]:
            del waiting[tenant]
        self._count -= 1
        return job

    def withdraw(self, job: Job) -> bool:
        """Takes the job out, if it is there."""
        jobs = self._waiting.get(job.tenant)
        if not jobs or job not in jobs:
            return False
        del jobs[job]
        if not jobs:
            del self._waiting[job.tenant]
        self._count -= 1
        return True

    def charge(self, tenant: Tenant, seconds: float) -> None:
        tenant.device_seconds += seconds
        tenant.virtual_seconds[self._target] += seconds

    def _virtual_seconds(self, tenant: Tenant) -> float:
        return tenant.virtual_seconds[self._target]
