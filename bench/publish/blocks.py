"""The Markdown of each block that is published."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from bench.caller import WAYS
from bench.cameras.live_cameras import Crowd
from bench.measure import Row, Unit
from bench.publish.results import Cases, Results, Runs, typical
from bench.publish.standings import Standing
from bench.report import Report

_HEADLINE_KERNELS = {
    "A 1080p NV12 frame to a 640x640 INT8 letterbox": "NV12 1080p to 640x640 INT8, planes first",
    "An ImageNet crop, with Pillow's exact bytes": (
        "RGB antialiased 1080p to 224x224 FP32 Planar, bilinear"
    ),
    "Tracking 500 points at 1080p": "Tracker, 1080p, 500 points",
    "Decoding YOLOv8's INT8 heads": "BoxDecode, YOLOv8 640, 80 classes, int8",
    "A photograph's histogram": "Histogram, 1080p photo",
}


def for_each_tier(table: Callable[[Cases], str], tiers: Mapping[str, Cases]) -> str:
    if len(tiers) == 1:
        return table(*tiers.values())
    return "\n\n".join(f"On the `{isa}` tier:\n\n{table(cases)}" for isa, cases in tiers.items())


def full_table(cases: Cases) -> str:
    with_kernel = any(runs[0].kernel_seconds is not None for runs in cases.values())
    times = "µs: ours (its kernel) / peer" if with_kernel else "µs: ours / peer"
    if with_units := any(runs[0].unit is not Unit.MICROSECONDS for runs in cases.values()):
        times = "Ours / peer"
    lines = (
        (case, _target(row), _span(runs, marks_misses=True), _amounts(row, with_units), row.peer)
        for case, runs in cases.items()
        for row in [typical(runs)]
    )
    return _table(("Case", "Target", "Measured", times, "Fastest peer"), lines)


def caller_headlines(cases: Cases) -> str:
    jobs = dict.fromkeys(case.rpartition(", ")[0] for case in cases)
    lines = (
        (job, typical(ways[0]).peer, *map(_span, ways))
        for job in jobs
        for ways in [[cases[f"{job}, {way}"] for way in WAYS]]
    )
    return _table(("Job", "Fastest peer", *(f"With {way}" for way in WAYS)), lines)


def kernel_headlines(cases: Cases) -> str:
    lines = (
        (job, typical(cases[case]).peer, _span(cases[case]))
        for job, case in _HEADLINE_KERNELS.items()
    )
    return _table(("Kernel", "Fastest peer", "Times as fast"), lines)


def suite_tables(tiers: Mapping[str, Cases]) -> str:
    counts = [len(runs) for cases in tiers.values() for runs in cases.values()]
    runs = _range(f"{pick(counts)}" for pick in (min, max))
    return f"{for_each_tier(full_table, tiers)}\n\nRuns of each row: {runs}."


def tally(rows: Sequence[Standing]) -> str:
    met = Counter(row.met for row in rows)
    always, sometimes, never = (met[frozenset(kind)] for kind in ({True}, {True, False}, {False}))
    return (
        f"Of the {len(rows)} rows that have a target, {always} met it in every run, {sometimes} in "
        f"some, and {never} in none."
    )


def machine(report: Report, results: Results) -> str:
    tiers = dict.fromkeys(f"`{isa}`" for tiers in results.values() for isa in tiers if isa)
    return f"- **CPU:** {report.cpu}, on {' and '.join(tiers)}.\n{_versions(report)}"


def describes(machine: str, report: Report) -> bool:
    return f"**CPU:** {report.cpu}, on " in machine and _versions(report) in machine


def _versions(report: Report) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in report.versions.items())
    return f"- **Versions:** {versions}."


def crowds_table(crowds: Sequence[Crowd]) -> str:
    """Each figure is the median of the runs'."""

    def line(case: str) -> tuple[str, ...]:
        runs = [crowd for crowd in crowds if crowd.case == case]
        figures = ((c.median_age * 1e3, c.oldest_age * 1e3, *c.mebibytes, *c.done) for c in runs)
        age, oldest, early, late, least, most = map(statistics.median, zip(*figures, strict=True))
        return (
            case if all(crowd.passes for crowd in runs) else f"**{case}**",
            f"{age:.0f} ms",
            f"{oldest:.0f} ms",
            f"{max(early, late):.0f} MiB",
            f"{max(late - early, 0):.0f} MiB",
            f"{least:.0f} and {most:.0f}",
        )

    headings = (
        "Cameras",
        "Age when taken: median",
        "Oldest",
        "Peak memory",
        "Its growth in the second half",
        "Frames of the least and the most served",
    )
    return _table(headings, map(line, dict.fromkeys(crowd.case for crowd in crowds)))


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (headings, *lines))
    return "\n".join([first, "|---" * len(headings) + "|", *rest])


def _target(row: Row) -> str:
    sign = "≤ " if row.at_most else ""
    return f"(goal {sign}{row.goal:g})" if row.required is None else f"{sign}{row.required:g}"


def _span(runs: Runs, marks_misses: bool = False) -> str:
    def figure(row: Row) -> str:
        text = f"{row.ratio:.{2 if row.ratio < 3 else 1}f}"
        return f"**{text}**" if marks_misses and not row.passes else text

    return _range(figure(pick(runs, key=lambda row: row.ratio)) for pick in (min, max))


def _range(ends: Iterable[str]) -> str:
    return "\N{EN DASH}".join(dict.fromkeys(ends))


def _amounts(row: Row, with_unit: bool) -> str:
    kernel = "" if row.kernel_seconds is None else f" ({row.kernel_seconds * 1e6:.0f})"
    unit = f" {row.unit}" if with_unit else ""
    return f"{row.unit.show(row.ours)}{kernel} / {row.unit.show(row.theirs)}{unit}"
