"""evrun serve"""

import dataclasses
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from evrun.cli.common.flags import flag
from evrun.config.rules import ADDRESSES, SWITCH, Setting
from evrun.daemon import settings
from evrun.errors import Unavailable
from evrun.importing import own_process_imports, without_rich


def _flag_for(name: str, setting: Setting, panel: str) -> tuple[str, Any, Any]:
    """A flag keeps its text as typed, so that the setting's rule parses it like any other form."""
    rule, text = setting.rule, setting.help
    text += f" {rule.text.capitalize()}." if rule.metavar == "NAME" else ""
    text += f" Default: {setting.default}." if setting.default else ""
    hint = {SWITCH: bool, ADDRESSES: list[str] | None}.get(rule, str | None)
    return name, hint, flag(rule.metavar, text, rich_help_panel=panel, show_default=False)


_SettingFlags: Any = dataclasses.make_dataclass(
    "SettingFlags",
    [_flag_for(*item, panel) for panel, group in settings.GROUPS.items() for item in group.items()],
)


def command(
    flags: _SettingFlags,
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="Read settings from this TOML file.")
    ] = None,
) -> None:
    """A flag such as --log-level is also the variable EVRUN_LOG_LEVEL and the TOML key log_level.

    Flags win over variables, and variables over the file. A SIZE is like 512MiB.
    """
    if sys.platform != "linux":
        raise Unavailable("the daemon runs on Linux only")
    # Imported late: --help also works where the daemon cannot.
    with own_process_imports(), without_rich():
        from evrun.daemon import polling, server
        from evrun.daemon.telemetry.logs import configure_logs

    given = {name: v for name, v in vars(flags).items() if v not in (None, False, [])}
    load = functools.partial(settings.load_settings, given, config, os.environ, _check_catalog)
    loaded, has_file = load(), bool(config or os.environ.get("EVRUN_CONFIG"))
    configure_logs(loaded.log_level)
    polling.run(server.serve(loaded, load if has_file else None))


def _check_catalog(
    cameras: Mapping[str, Any], pipelines: Mapping[str, Any], path: Path
) -> settings.Catalog:
    with own_process_imports():  # late, since most daemons have neither
        from evrun.pipelines.catalog import checked_cameras, checked_pipelines
    return settings.Catalog(checked_cameras(cameras, path), checked_pipelines(pipelines, path))
