"""The daemon's log, on standard error."""

import contextlib
import os

import structlog

from evrun.wire.grpc_options import quieten_grpc


class _Stderr:
    """A log that cannot be written, on a full disk or to a closed pipe, must not fail a job."""

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = write


def configure_logs(level: str) -> None:
    """Readable lines on a terminal, and JSON anywhere else. Both escape every value."""
    quieten_grpc()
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
