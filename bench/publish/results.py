"""Gathers each row's runs from any number of reports."""

from collections.abc import Iterable, Sequence

from bench.measure import Row
from bench.report import Report, Suite

Runs = Sequence[Row]  # of one case, from the worst to the best
Cases = dict[str, Runs]  # by name
Results = dict[Suite, dict[str, Cases]]  # by suite, and then by tier


def gather(reports: Iterable[Report]) -> Results:
    found: dict[Suite, dict[str, dict[str, list[Row]]]] = {suite: {} for suite in Suite}
    for report in reports:
        for suite, rows in report.rows.items():
            for row in rows:
                found[suite].setdefault(row.isa, {}).setdefault(row.case, []).append(row)
    return {
        suite: {
            isa: {case: sorted(runs, key=margin) for case, runs in cases.items()}
            for isa, cases in tiers.items()
        }
        for suite, tiers in found.items()
        if tiers
    }


def margin(row: Row) -> float:
    """Above 1, it meets its target, or its goal if it has only that."""
    target = row.required or row.goal
    return target / row.ratio if row.at_most else row.ratio / target


def typical(runs: Runs) -> Row:
    return runs[(len(runs) - 1) // 2]
