"""Records what became of each job, in the log and for the metrics."""

from typing import Protocol

import structlog

from evrun.daemon.devices.device import FirmwareLost
from evrun.daemon.executor.job import Job, JobReport, Tenant
from evrun.errors import Cancelled, DeadlineExceeded, Error, InvalidRequest

_log = structlog.get_logger()


class JobCounter(Protocol):
    def count(self, operation: str, outcome: str) -> None: ...

    def observe(self, job: Job, report: JobReport) -> None: ...


class Journal:
    def __init__(self, log_successes: bool) -> None:
        self.counter: JobCounter | None = None
        self._log_successes = log_successes

    def finished(self, job: Job) -> None:
        result, operation = job.outcome, job.bound.plan.operation
        if not isinstance(result, Error):
            if self.counter:
                self.counter.count(operation, "ok")
                self.counter.observe(job, result)
            if self._log_successes:
                _log.debug("job finished", **_ids(job), **result._asdict())
            return
        outcome = _outcome_of(result)
        if self.counter:
            self.counter.count(operation, outcome)
        # A client can cause the others at will, and must not be able to fill the log.
        log = _log.error if isinstance(result, FirmwareLost) else _log.debug
        log(f"job {outcome}", **_ids(job), reason=str(result))

    def refused(self, tenant: Tenant, operation: str, error: Error) -> None:
        if self.counter:
            self.counter.count(operation, "refused")
        _log.debug("job refused", session=tenant.name, operation=operation, reason=str(error))


def _outcome_of(error: Error) -> str:
    if isinstance(error, InvalidRequest):  # the firmware rejected an input: the client's mistake
        return "refused"
    return "cancelled" if isinstance(error, Cancelled | DeadlineExceeded) else "failed"


def _ids(job: Job) -> dict[str, object]:
    return {"session": job.tenant.name, "job": job.id, "operation": job.bound.plan.operation}
