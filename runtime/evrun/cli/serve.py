"""evrun serve"""

import asyncio
import inspect
import os
import sys
from typing import Annotated, Any

import typer

from evrun.config import rules
from evrun.config.rules import Setting, flag_of
from evrun.daemon.settings import (
    ACCESS,
    LIMITS,
    OPERATION,
    Settings,
    load_private_settings,
    load_settings,
)
from evrun.errors import Unavailable


def serve(
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="Read settings from this TOML file.")
    ] = None,
    owner_fd: Annotated[int | None, typer.Option(hidden=True)] = None,
    **flags: Any,
) -> None:
    """Run the daemon until SIGINT or SIGTERM.

    A flag such as --log-level is also the variable EVRUN_LOG_LEVEL and the TOML key log_level.

    Flags win over variables, and variables over the file. A SIZE is like 512MiB.
    """
    if sys.platform != "linux":
        raise Unavailable("the daemon runs on Linux only")
    # Imported late: the other commands also run where the daemon cannot.
    from evrun.daemon import private, server
    from evrun.daemon.telemetry import logs

    if owner_fd is not None:

        def private_settings() -> Settings:
            settings = load_private_settings(os.environ)
            logs.configure_logs(settings.log_level)
            return settings

        asyncio.run(private.serve_owner(private_settings, owner_fd))
        return
    given = {name: value for name, value in flags.items() if value not in (None, False, [])}
    settings = load_settings(given, config, os.environ)
    logs.configure_logs(settings.log_level)
    asyncio.run(server.serve(settings))


def _parameter(name: str, setting: Setting, panel: str) -> inspect.Parameter:
    hint: Any = {rules.SWITCH: bool, rules.ADDRESSES: list[str] | None}.get(
        setting.rule, str | None
    )
    if setting.default:
        setting = setting._replace(help=f"{setting.help} Default: {setting.default}.")
    option = typer.Option(
        flag_of(name),
        metavar=setting.rule.metavar,
        help=setting.help,
        show_default=False,
        rich_help_panel=panel,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if hint is bool else None,
        annotation=Annotated[hint, option],
    )


# Typer reads a command's flags from its signature, and ours come from the table of settings.
*_own, _ = inspect.signature(serve).parameters.values()
_panels = {"Addresses and access": ACCESS, "Operation": OPERATION, "Limits": LIMITS}
serve.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    _own + [_parameter(*item, panel) for panel, table in _panels.items() for item in table.items()]
)
