"""Reads the published tables back, so that the tally and the chart cover every suite."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TIER = re.compile(r"On the `(\w+)` tier:")
_ROW = re.compile(
    r"\| (?P<case>.+) \| (?P<at_most>≤ )?(?P<target>[\d.]+) \| (?P<span>[\d.*\N{EN DASH}]+)"
    r" \| (?P<ours>[\d.]+)(?: \(\d+\))? / (?P<theirs>[\d.]+)[^|]* \| [^|]+ \|"
)


class Standing(NamedTuple):
    """A row that has a target. A margin above 1 meets it, as far as the page's digits show."""

    case: str
    worst: float
    typical: float
    best: float
    met: frozenset[bool]  # by the worst run and by the best


def standings(block: str) -> Iterator[Standing]:
    suffix = ""
    for line in block.splitlines():
        if tier := _TIER.fullmatch(line):
            suffix = f", on {tier[1]}"
        elif row := _ROW.fullmatch(line):
            target, ends = float(row["target"]), row["span"].split("\N{EN DASH}")
            ratios = [float(end.strip("*")) for end in ends]
            speed = float(row["theirs"]) / float(row["ours"])
            if row["at_most"]:
                margins, typical = [target / ratio for ratio in ratios], target * speed
            else:
                margins, typical = [ratio / target for ratio in ratios], speed / target
            worst, best = min(margins), max(margins)
            met = frozenset(not end.startswith("**") for end in ends)
            yield Standing(row["case"] + suffix, worst, min(max(typical, worst), best), best, met)
