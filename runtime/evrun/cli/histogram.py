"""evrun histogram"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from evrun import ops
from evrun.cli.common import terminal
from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.files import reading_image
from evrun.cli.common.flags import AsJson, ImageFile
from evrun.media.images.files import read_photo

_LEVELS = 256
_ROWS = 12


class _Glyphs(NamedTuple):
    fills: str  # one cell, from empty to full
    axis: str
    axis_tick: str
    corner: str
    base: str
    base_tick: str


_UNICODE = _Glyphs(" ▁▂▃▄▅▆▇█", "│", "┤", "└", "─", "┬")
_ASCII = _Glyphs(" .:#", "|", "+", "+", "-", "+")


def command(file: ImageFile, daemon: ClientFlags, as_json: AsJson = False) -> None:
    with reading_image():
        photo = read_photo(file, mode="L")
    (width, height), has_color = photo.size, photo.has_color
    with daemon.sync_client("histogram") as client:
        result = client.run(ops.Histogram(), photo.pixels)
    counts = np.asarray(result["counts"])

    if as_json:
        report = {"file": str(file), "size": [width, height], "converted_to_gray": has_color}
        terminal.print_json({**report, "counts": counts.tolist(), **terminal.run_report(result)})
    else:
        console = terminal.plain_console()
        terminal.print_line(f"{file}, {width}x{height}", "bold")
        console.print(_chart(counts, console.width))
        console.print(_statistics(counts))
        console.print(terminal.describe_run(result), style="dim")
    if has_color:  # last, so that a failure is still the only line on stderr
        terminal.note(f"{str(file)!r} is in colour; it was converted to gray (BT.601 luma)")


def _statistics(counts: NDArray[np.int32]) -> str:
    used = np.flatnonzero(counts)
    mean = np.average(np.arange(len(counts)), weights=counts)
    median = np.searchsorted(counts.cumsum(), counts.sum() / 2)
    return f"Levels {used[0]} to {used[-1]}, mean {mean:.1f}, median {median}"


def _chart(counts: NDArray[np.int32], width: int) -> Text:
    """As many bars as fit in `width`. A bar counts the pixels of its levels."""
    glyphs = _UNICODE if terminal.has_unicode() else _ASCII
    bars = _widest_bars(counts, width)
    peak, margin = max(bars), _margin(bars)
    steps = len(glyphs.fills) - 1
    # Rounded up, so that a level with any pixels at all shows.
    heights = [-(-bar * _ROWS * steps // peak) for bar in bars]

    chart = Text(no_wrap=True, overflow="crop")
    for row in reversed(range(_ROWS)):
        label = f"{peak:,} {glyphs.axis_tick}" if row == _ROWS - 1 else glyphs.axis
        cells = (glyphs.fills[min(max(height - row * steps, 0), steps)] for height in heights)
        chart.append(label.rjust(margin), "dim")
        chart.append("".join(cells).rstrip() + "\n", "cyan")

    ticks = _ticks(len(bars))
    base = (glyphs.base_tick if column in ticks else glyphs.base for column in range(len(bars)))
    chart.append(f"0 {glyphs.corner}".rjust(margin) + "".join(base) + "\n", "dim")
    labels = ""
    for column, level in ticks.items():
        labels = labels.ljust(min(column, len(bars) - len(str(level)))) + str(level)
    chart.append(" " * margin + labels, "dim")
    return chart


def _widest_bars(counts: NDArray[np.int32], width: int) -> list[int]:
    """Every bar covers equally many levels: unequal bars would draw a comb that is not there."""
    bars = counts.astype(np.int64)
    while len(bars) > 8 and _margin(bars.tolist()) + len(bars) > width:
        bars = bars[0::2] + bars[1::2]
    return [int(bar) for bar in bars]


def _margin(bars: list[int]) -> int:
    return len(f"{max(bars):,} |")


def _ticks(columns: int) -> dict[int, int]:
    """The level to print under each marked column."""
    marked = range(0, columns, 16 if columns > 32 else 8)
    return {column: column * _LEVELS // columns for column in marked} | {columns - 1: _LEVELS - 1}
