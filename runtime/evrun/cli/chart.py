"""Draws a histogram with characters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.text import Text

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


def draw_chart(counts: NDArray[np.int32], console: Console, unicode: bool) -> Text:
    """As many bars as the console has room for. A bar's height is its levels' pixels."""
    glyphs = _UNICODE if unicode else _ASCII
    bars = _widest_bars(counts, console.width)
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
