"""evrun serve"""

import asyncio
import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from evrun.errors import Unavailable
from evrun.wire.transport import DEFAULT_ADDRESS


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    listen: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="unix:PATH or HOST:PORT. May be repeated.",
            show_default=f"a Unix socket and {DEFAULT_ADDRESS}",
        ),
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow an address that other hosts can reach.")
    ] = False,
    workers: Annotated[
        int | None,
        typer.Option(help="Threads that share one job.", show_default="one a core, up to 4"),
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(help="The least that is logged.")] = LogLevel.INFO,
    owner_fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the daemon until SIGINT or SIGTERM."""
    if sys.platform != "linux":
        raise Unavailable("the daemon runs on Linux only")
    # Imported late: the other commands also run where the daemon cannot.
    from evrun.service import logs, private, server, settings

    def load_settings() -> settings.Settings:
        return settings.Settings(
            listen=tuple(listen or ()),
            insecure=insecure,
            workers=settings.default_workers() if workers is None else workers,
            isa=os.environ.get("EVRUN_ISA") or None,
        )

    if owner_fd is None:
        logs.configure_logs(log_level)
        asyncio.run(server.serve(load_settings()))
    else:
        logs.configure_logs(LogLevel.WARNING)
        asyncio.run(private.serve_owner(load_settings, owner_fd))
