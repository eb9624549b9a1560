"""Decides whose job is next: that of the tenant which has had the least device time."""

from collections import OrderedDict

from evkernels.plan import Target
from evrun.daemon.executor.job import Job, Tenant

# A run of small jobs from one tenant lets their completions share a message.
_TURN_SECONDS = 0.001


class FairQueue:
    """Start-time fair queueing. A tenant that was idle has saved up no claim."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._waiting: dict[Tenant, OrderedDict[Job, None]] = {}
        self._now = (
            0.0  # where a tenant with an equal share would be, and so where a new one starts
        )
        self._count = 0
        self._holder: Tenant | None = None
        self._turn_ends = 0.0

    def __len__(self) -> int:
        return self._count

    def push(self, job: Job) -> None:
        tenant = job.tenant
        if tenant not in self._waiting:
            self._waiting[tenant] = OrderedDict()
            own = tenant.virtual_seconds.get(self._target, 0)
            tenant.virtual_seconds[self._target] = max(own, self._now)
            if tenant is not self._holder:
                self._holder = None  # a newcomer waits for one job, never for a turn
        self._waiting[tenant][job] = None
        self._count += 1

    def pop(self) -> Job:
        waiting, tenant = self._waiting, self._holder
        if not tenant or tenant not in waiting or self._virtual_seconds(tenant) >= self._turn_ends:
            tenant = self._holder = min(waiting, key=self._virtual_seconds)
            self._now = max(self._now, self._virtual_seconds(tenant))
            self._turn_ends = self._virtual_seconds(tenant) + _TURN_SECONDS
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
        # Otherwise a stream of new sessions would hold time still, and starve an older one.
        self._now += seconds / (len(self._waiting) + (tenant not in self._waiting))

    def _virtual_seconds(self, tenant: Tenant) -> float:
        return tenant.virtual_seconds[self._target]
