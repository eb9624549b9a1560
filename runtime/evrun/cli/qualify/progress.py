"""Shows on a terminal which case `evrun qualify` has reached."""

import contextlib
from collections.abc import Iterator

from rich.live import Live

from evrun.cli.terminal import plain_console
from evrun.qualify.runner import Progress


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    console = plain_console(stderr=True)
    if not console.is_interactive:
        yield lambda *_: None
        return
    # A thread that refreshed it would add to the CPU time that is being measured.
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as line:
        yield lambda done, total, name: line.update(f"{done}/{total} {name}", refresh=True)
