"""The daemon's log on standard error, and the record of what became of each job."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from evrun.daemon.devices.device import FirmwareLost
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.tenant import Tenant
from evrun.errors import Cancelled, DeadlineExceeded, Error, InvalidRequest

if TYPE_CHECKING:
    from evrun.daemon.telemetry.metrics import Metrics

_log = structlog.get_logger()


class _Stderr:
    """A log that cannot be written, on a full disk or to a closed pipe, must not fail a job."""

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = write


def configure_logs(level: str) -> None:
    """Readable lines on a terminal, and JSON anywhere else. Both escape every value."""
    renderers: list[structlog.typing.Processor] = (
        [
            structlog.dev.ConsoleRenderer(
                colors=not os.environ.get("NO_COLOR"),
                repr_native_str=True,
                exception_formatter=structlog.dev.plain_traceback,
            )
        ]
        if os.isatty(2)
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


class JobLog:
    """Logs each job's outcome, and counts it if metrics are served."""

    def __init__(self, log_successes: bool) -> None:
        self.metrics: Metrics | None = None
        self.counters: list[Callable[[Job], None]] = []
        self._log_successes = log_successes

    def finished(self, job: Job) -> None:
        for count in self.counters:
            count(job)
        result = job.outcome
        if not isinstance(result, Error):
            if self.metrics:
                self.metrics.count_success(job, result)
            if self._log_successes:
                _log.debug("job finished", **_ids(job), **result._asdict())
            return
        outcome = _outcome_of(result)
        if self.metrics:
            self.metrics.count(job.bound.plan.operation, outcome)
        # A client can cause any other failure at will, and must not be able to fill the log.
        log = _log.error if isinstance(result, FirmwareLost) else _log.debug
        log(f"job {outcome}", **_ids(job), reason=str(result))

    def refused(self, tenant: Tenant, operation: str, error: Error) -> None:
        if self.metrics:
            self.metrics.count(operation, "refused")
        _log.debug("job refused", session=tenant.id, operation=operation, reason=str(error))


def _outcome_of(error: Error) -> str:
    if isinstance(error, InvalidRequest):  # the firmware rejected an input: the client's mistake
        return "refused"
    return "cancelled" if isinstance(error, Cancelled | DeadlineExceeded) else "failed"


def _ids(job: Job) -> dict[str, object]:
    return {"session": job.tenant.id, "job": job.id, "operation": job.bound.plan.operation}
