"""The overview's tables of cameras and of watchers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from evrun.cli.common.cells import HEADING, WARNING, cut, milliseconds, more_line, short
from evrun.cli.common.terminal import printable
from evrun.wire.status import MAX_REFUSAL, CameraStatus, Status, WatcherStatus

_OLD_SECONDS = 1
_LEAST_TEXT_CELLS, _TEXT_CELLS_BEFORE_EXTRAS = 10, 24
_LINES_ABOVE_ROWS = 2  # a blank one, and the headings


class _Column(NamedTuple):
    heading: str
    cell: Callable[[Any], str]
    warns: Callable[[Any], object] = lambda _: False
    extra: int = 0  # if not zero, its place among those that are added while there is room
    cut: Callable[[str, int], str] | None = None  # text has one, and a figure is never cut


def size_of(camera: CameraStatus) -> str:
    return f"{camera.width}x{camera.height}" if camera.width else "-"


def stage_times(watcher: WatcherStatus) -> str:
    """The slowest first, so that a narrow terminal keeps it."""
    stages = sorted(watcher.stages, key=lambda stage: stage.seconds, reverse=True)
    return ", ".join(f"{printable(s.name)} {milliseconds(s.seconds)}" for s in stages) or "-"


def _cut_stages(text: str, cells: int) -> str:
    """It keeps whole stages, so that no figure loses a digit."""
    stages = text.split(", ")
    while cell_len(text) > cells and len(stages) > 1:
        text = ", ".join(stages := stages[:-1]) + ", ~"
    if cell_len(text) <= cells:
        return text
    name, _, figure = text.removesuffix(", ~").rpartition(" ")
    return f"{cut(name, cells - len(figure) - 1).rstrip()} {figure}"


def _is_stalled(watcher: WatcherStatus) -> bool:
    return not watcher.fps and bool(watcher.dropped or watcher.failed)


_AGE = _Column(
    "Age ms", lambda e: milliseconds(e.age_seconds), lambda e: e.age_seconds > _OLD_SECONDS
)
_LOSSES = (
    _Column("Dropped", lambda e: short(e.dropped)),
    _Column("Failed", lambda e: short(e.failed)),
)
_CAMERA_COLUMNS = (
    _Column("Camera", lambda c: printable(c.name), cut=cut),
    _Column("Kind", lambda c: printable(c.kind), extra=3, cut=cut),
    _Column("State", lambda c: printable(c.state), lambda c: c.error, cut=cut),
    _Column("Size", size_of, extra=2),
    _Column("Watchers", lambda c: short(c.watchers), extra=1),
    _Column("FPS", lambda c: short(c.fps)),
    _AGE,
    _Column("Decode ms", lambda c: milliseconds(c.decode_seconds)),
    _Column("Done", lambda c: short(c.done), extra=5),
    *_LOSSES,
    _Column("Reconnects", lambda c: short(c.reconnects), extra=4),
)
_WATCHER_COLUMNS = (
    _Column("Watcher", lambda w: printable(w.name) or "(unnamed)", cut=cut),
    _Column("Id", lambda w: printable(w.client), extra=3, cut=cut),
    _Column("Camera", lambda w: printable(w.camera), cut=cut),
    _Column("Pipeline", lambda w: printable(w.pipeline) or "-", extra=1, cut=cut),
    _Column("FPS", lambda w: short(w.fps), _is_stalled),
    _AGE,
    _Column("Done", lambda w: short(w.done), extra=2),
    *_LOSSES,
    _Column("Stage ms", stage_times, cut=_cut_stages),
)


def lines_wanted(rows: Sequence[object]) -> int:
    return len(rows) + _LINES_ABOVE_ROWS if rows else 0


def camera_table(status: Status, width: int, height: int) -> list[Text]:
    def rank(camera: CameraStatus) -> tuple[float, ...]:
        return bool(camera.error), camera.age_seconds > _OLD_SECONDS, camera.watchers

    return _section(_CAMERA_COLUMNS, status.cameras, rank, width, height)


def watcher_table(status: Status, width: int, height: int) -> list[Text]:
    def rank(watcher: WatcherStatus) -> tuple[float, ...]:
        # Rounded, so that rows which fare alike do not keep replacing each other.
        return _is_stalled(watcher), round(watcher.age_seconds, 1), bool(watcher.dropped)

    watchers = sorted(status.watchers, key=lambda watcher: (watcher.name, watcher.camera))
    return _section(_WATCHER_COLUMNS, watchers, rank, width, height)


def camera_notes(status: Status) -> list[Text]:
    return [
        Text.assemble(
            (printable(f"Camera {camera.name}"), WARNING),
            printable(f" ({camera.state}): {camera.error[:MAX_REFUSAL]}"),
        )
        for camera in status.cameras
        if camera.error
    ]


def _section(
    columns: Sequence[_Column],
    rows: Sequence[Any],
    rank: Callable[[Any], tuple[float, ...]],
    width: int,
    height: int,
) -> list[Text]:
    """If not all the rows fit, those of the highest rank stay, in their order."""
    room = height - _LINES_ABOVE_ROWS
    if not rows or room < 1:
        return []
    if len(rows) <= room:
        return [Text(), *_table(columns, rows, width)]
    kept = set(map(id, sorted(rows, key=rank, reverse=True)[: room - 1]))
    shown = [row for row in rows if id(row) in kept]
    return [Text(), *_table(columns, shown, width), more_line(len(rows) - len(shown))]


def _table(columns: Sequence[_Column], rows: Sequence[Any], width: int) -> list[Text]:
    cells = {column: [column.heading, *map(column.cell, rows)] for column in columns}
    widths = _widths(cells, width)
    lines = []
    for number, row in enumerate([None, *rows]):
        line = Text()
        for column, size in widths.items():
            cell = cells[column][number]
            cell = set_cell_size(column.cut(cell, size), size) if column.cut else cell.rjust(size)
            line.append(cell, HEADING if row is None else WARNING if column.warns(row) else "")
            line.append(" ")
        line.rstrip()
        lines.append(line)
    return lines


def _widths(cells: dict[_Column, list[str]], width: int) -> dict[_Column, int]:
    """Of the columns that are shown, in order. The widest text is the first to be cut."""
    whole = {column: max(4, *map(cell_len, texts)) for column, texts in cells.items()}

    def within(extras: int, most: int) -> dict[_Column, int]:
        return {c: min(n, most) if c.cut else n for c, n in whole.items() if c.extra <= extras}

    def fits(extras: int, most: int) -> bool:
        return sum(size + 1 for size in within(extras, most).values()) - 1 <= width

    extras = max(c.extra for c in whole if not c.extra or fits(c.extra, _TEXT_CELLS_BEFORE_EXTRAS))
    sizes = range(min(width, max(whole.values())), _LEAST_TEXT_CELLS, -1)
    return within(extras, next((n for n in sizes if fits(extras, n)), _LEAST_TEXT_CELLS))
