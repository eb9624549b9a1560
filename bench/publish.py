"""Puts the table and the chart in docs/performance.md, from the JSON of several runs:
python -m bench.publish RUN.json..."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from bench.measure import Row

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHART = PAGE.parent / "images/performance.svg"

_HEADING = "| Case | Target | Measured | µs: ours / peer | Fastest peer |\n|---|---|---|---|---|\n"
_MET, _MISSED = "#1f6fb2", "#d1495b"

Runs = Sequence[Row]  # of one case, from the worst to the best


def margin(row: Row) -> float:
    """Above 1, it meets its target."""
    target = row.required or row.goal
    return target / row.ratio if row.at_most else row.ratio / target


def typical(runs: Runs) -> Row:
    return runs[(len(runs) - 1) // 2]


def read_cases(paths: Iterable[str]) -> list[Runs]:
    cases = defaultdict(list)
    for path in paths:
        rows = json.loads(Path(path).read_text())["rows"]
        for fields in rows:
            del fields["ratio"]
            fields["required"] = fields["required"] or fields["goal"]  # some have only a goal
            if fields["isa"] == "avx2" != rows[0]["isa"]:
                fields["case"] += ", both on AVX2"
            cases[fields["case"], fields["isa"]].append(Row(**fields))
    return [sorted(runs, key=margin) for runs in cases.values()]


def _figure(row: Row) -> str:
    text = f"{row.ratio:.{2 if row.ratio < 3 else 1}f}"
    return text if row.passes else f"**{text}**"


def _line(runs: Runs) -> str:
    row, by_ratio = typical(runs), sorted(runs, key=lambda run: run.ratio)
    cells = (
        row.case,
        f"{'≤ ' if row.at_most else ''}{row.required:g}",
        "\N{EN DASH}".join(dict.fromkeys(map(_figure, (by_ratio[0], by_ratio[-1])))),
        f"{row.ours_seconds * 1e6:.0f} / {row.peer_seconds * 1e6:.0f}",
        row.peer,
    )
    return f"| {' | '.join(cells)} |\n"


def with_table(page: str, cases: Iterable[Runs]) -> str:
    before, after = re.split(rf"{re.escape(_HEADING)}(?:\|.*\n)*", page)
    return before + _HEADING + "".join(map(_line, cases)) + after


def chart(cases: Sequence[Runs]) -> Figure:
    figure = Figure(figsize=(10, 1 + 0.16 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for place, runs in enumerate(cases):
        color = _MET if typical(runs).passes else _MISSED
        axes.hlines(place, margin(runs[0]), margin(runs[-1]), color=color)
        axes.plot(margin(typical(runs)), place, "o", color=color, markersize=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(cases)), [runs[0].case for runs in cases], fontsize=7)
    axes.set_ylim(len(cases), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(top=True, labeltop=True)
    axes.grid(color="0.9")
    axes.set_title("Speed over the target's. Left of 1 is a miss", fontsize=10)
    return figure


def main(paths: Sequence[str]) -> None:
    if not (cases := read_cases(paths)):
        sys.exit(__doc__)
    PAGE.write_text(with_table(PAGE.read_text(), cases))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evrun"}):
        chart(cases).savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(sys.argv[1:])
