"""The chart of every row that has a target."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from bench.publish.standings import Standing

_MET, _MISSED = "#1f6fb2", "#d1495b"


def save_chart(rows: Sequence[Standing], path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evrun"}):
        _chart(rows).savefig(path, metadata={"Date": None, "Creator": None})


def _chart(rows: Sequence[Standing]) -> Figure:
    figure = Figure(figsize=(10, 1 + 0.16 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        color = _MET if True in row.met and row.typical >= 1 else _MISSED
        axes.hlines(place, row.worst, row.best, color=color)
        axes.plot(row.typical, place, "o", color=color, markersize=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row.case for row in rows], fontsize=7)
    axes.set_ylim(len(rows), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(top=True, labeltop=True)
    axes.grid(color="0.9")
    axes.set_title("Speed over the target's. Left of 1 is a miss", fontsize=10)
    return figure
