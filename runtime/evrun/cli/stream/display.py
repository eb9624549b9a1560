"""What `evrun stream` shows while it runs, and when it ends."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from evrun.cli.common import terminal
from evrun.media import SourceStats
from evrun.media.video.stats import State, log

Stats = Mapping[str, SourceStats]

_STYLES = {State.CONNECTING: "yellow", State.RETRYING: "yellow", State.FAILED: "red"}


@contextlib.contextmanager
def notes_on_stderr(reworded: Callable[[str], str]) -> Iterator[None]:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            terminal.note(reworded(record.getMessage()))

    handler, level = Notes(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)


def live_table(stats: Callable[[], Stats]) -> contextlib.AbstractContextManager[object]:
    """On stderr, and only if that is a terminal. Notes scroll above it."""
    console = terminal.plain_console(stderr=True)
    if not console.is_terminal or console.is_dumb_terminal:
        return contextlib.nullcontext()
    return Live(
        console=console,
        get_renderable=lambda: _live(stats()),
        transient=True,
        redirect_stdout=False,
    )


def print_summary(stats: Stats, seconds: float, as_json: bool, stderr: bool) -> None:
    if as_json:
        fields = ("sent", "done", "dropped", "failed", "reconnects", "error")
        rows = [{"source": name} | {f: getattr(stats[name], f) for f in fields} for name in stats]
        terminal.print_json({"seconds": seconds, "sources": rows}, stderr)
        return
    table = _table("Done", "Frames/s", "Dropped", "Failed", "Reconnects")
    for name, source in stats.items():
        figures = (source.done, f"{source.done / seconds:.1f}", *_losses(source))
        table.add_row(terminal.printable(name), *map(str, figures))
    done = sum(source.done for source in stats.values())
    total = f"{done} frame{'' if done == 1 else 's'} in {seconds:.1f} s"
    terminal.plain_console(stderr).print(table, total)


def _live(stats: Stats) -> Table:
    has_cameras = any(source.is_live for source in stats.values())
    headings = ("Age", "Dropped", "Failed", "Reconnects") if has_cameras else ("Failed",)
    table = _table("State" if has_cameras else "Progress", "Done", "Frames/s", *headings)
    for name, source in stats.items():
        age = "" if source.age is None or not source.is_live else f"{source.age * 1e3:.0f} ms"
        rest = (age, *_losses(source)) if has_cameras else (source.failed,)
        done = f"{source.done}/{source.total_frames}" if source.total_frames else source.done
        table.add_row(
            terminal.printable(name),
            _state(source, 10 if has_cameras else 30),
            *map(str, (done, f"{source.fps:.1f}", *rest)),
            style=_STYLES.get(source.state),
        )
    return table


def _state(source: SourceStats, width: int) -> RenderableType:
    if source.is_live or source.state is not State.RUNNING:
        return source.state
    return ProgressBar(source.total_frames, source.done + source.failed, width)


def _losses(source: SourceStats) -> tuple[object, ...]:
    if not source.is_live:  # its `dropped` counts only frames that were read ahead before a stop
        return "-", source.failed, "-"
    return source.dropped, source.failed, source.reconnects


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("Source", overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table
