"""evrun top"""

import asyncio
import contextlib
import dataclasses

from evrun.cli.common.connection import StatusFlags
from evrun.cli.common.flags import AsJson, flag, refusal
from evrun.cli.common.overview import print_overview
from evrun.cli.common.terminal import print_status_json
from evrun.cli.top import watching
from evrun.errors import InvalidRequest

_LEAST_INTERVAL, _MOST_INTERVAL = 0.1, 3600


@dataclasses.dataclass(frozen=True, kw_only=True)
class TopFlags:
    interval: float | None = flag(
        "SECONDS",
        f"The time between updates, from {_LEAST_INTERVAL} to {_MOST_INTERVAL}.",
        show_default="1 on a terminal",
    )
    once: bool = flag("", "Print the table once. So does a pipe, without --interval.", False)


def command(flags: TopFlags, daemon: StatusFlags, as_json: AsJson = False) -> None:
    if flags.interval is not None:
        if flags.once:
            raise InvalidRequest("--interval", "cannot go with --once")
        if not _LEAST_INTERVAL <= flags.interval <= _MOST_INTERVAL:
            rule = f"must be from {_LEAST_INTERVAL} to {_MOST_INTERVAL} seconds"
            raise refusal("--interval", flags.interval, rule)
    is_live = watching.has_screen() and not (as_json or flags.once)
    if not (is_live or flags.interval):
        (print_status_json if as_json else print_overview)(*daemon.fetch_status())
        return
    readings = watching.readings(daemon, flags.interval or 1)
    with contextlib.suppress(KeyboardInterrupt):  # it is the usual way to leave
        asyncio.run(watching.show(readings) if is_live else watching.print_each(readings, as_json))
