"""The daemon's log on standard error, and the record of what became of each job."""

import contextlib
import json
import os
import select
from time import monotonic
from typing import TYPE_CHECKING

import structlog
from structlog.typing import EventDict

from evrun.daemon.devices.device import FirmwareLost
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.tenant import Tenant
from evrun.errors import Cancelled, DeadlineExceeded, Error, InvalidRequest

if TYPE_CHECKING:
    from evrun.daemon.telemetry.metrics import Metrics
    from evrun.daemon.telemetry.recent import Window

_BURST_BYTES, _BYTES_PER_SECOND = 1 << 20, 2 << 10  # of the lines that clients cause
_LINE_BYTES = 100  # apart from its values

_log = structlog.get_logger()


class _Stderr:
    """A log that cannot be written, on a full disk or to a closed pipe, must not fail a job."""

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = write


class _Ration:
    """Drops sessions' comings and goings that would fill a disk, or wait for a full pipe."""

    def __init__(self) -> None:
        self._bytes_left, self._counted_at = float(_BURST_BYTES), monotonic()
        self._dropped = 0
        self._stderr = select.poll()
        self._stderr.register(2, select.POLLOUT)

    def __call__(self, _: object, level: str, event: EventDict) -> EventDict:
        if level == "info" and "session" in event:
            now = monotonic()
            earned, self._counted_at = (now - self._counted_at) * _BYTES_PER_SECOND, now
            self._bytes_left = min(_BURST_BYTES, self._bytes_left + earned)
            if self._bytes_left <= 0 or not self._stderr.poll(0):
                self._dropped += 1
                raise structlog.DropEvent
            self._bytes_left -= _LINE_BYTES + len(json.dumps([*event.values()], default=repr))
        if self._dropped:
            event["lines_dropped"], self._dropped = self._dropped, 0
        return event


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
            _Ration(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


class JobLog:
    """Logs each job's outcome, and counts it for the status and for any metrics."""

    def __init__(self, log_successes: bool) -> None:
        self.window: Window | None = None
        self.metrics: Metrics | None = None
        self._log_successes = log_successes

    def finished(self, job: Job) -> None:
        if self.window:
            self.window.count_job(job)
        if self.metrics:
            self.metrics.count_job(job)
        result = job.outcome
        if not isinstance(result, Error):
            if self._log_successes:
                _log.debug("job finished", **_ids(job), **result._asdict())
            return
        # A client can cause any other failure at will, and must not be able to fill the log.
        log = _log.error if isinstance(result, FirmwareLost) else _log.debug
        log(f"job {outcome_of(result)}", **_ids(job), reason=str(result))

    def refused(self, tenant: Tenant, operation: str, error: Error) -> None:
        if self.metrics:
            self.metrics.count_refusal(operation)
        _log.debug("job refused", session=tenant.id, operation=operation, reason=str(error))


def outcome_of(error: Error) -> str:
    if isinstance(error, InvalidRequest):  # the firmware rejected an input: the client's mistake
        return "refused"
    return "cancelled" if isinstance(error, Cancelled | DeadlineExceeded) else "failed"


def _ids(job: Job) -> dict[str, object]:
    return {"session": job.tenant.id, "job": job.id, "operation": job.bound.plan.operation}
