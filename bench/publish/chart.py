"""The chart of every row that has a target."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from bench.publish.results import Results, margin, typical

_MET, _MISSED = "#1f6fb2", "#d1495b"


def save_chart(results: Results, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evrun"}):
        _chart(results).savefig(path, metadata={"Date": None, "Creator": None})


def _chart(results: Results) -> Figure:
    cases = {
        f"{case}, on {isa}" if len(tiers) > 1 else case: runs
        for tiers in results.values()
        for isa, of_tier in tiers.items()
        for case, runs in of_tier.items()
        if runs[0].required is not None
    }
    figure = Figure(figsize=(10, 1 + 0.16 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for place, runs in enumerate(cases.values()):
        color = _MET if typical(runs).passes else _MISSED
        axes.hlines(place, margin(runs[0]), margin(runs[-1]), color=color)
        axes.plot(margin(typical(runs)), place, "o", color=color, markersize=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(cases)), list(cases), fontsize=7)
    axes.set_ylim(len(cases), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(top=True, labeltop=True)
    axes.grid(color="0.9")
    axes.set_title("Speed over the target's. Left of 1 is a miss", fontsize=10)
    return figure
