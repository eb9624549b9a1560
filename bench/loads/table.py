"""Shows rows as text, and as the table in docs/under-load.md."""

import re
from collections.abc import Iterable

from bench.loads.requests import MIB
from bench.loads.trial import Row

_HEADINGS = (
    "Load",
    "p99, ms: prepared / other",
    "Worst wait, ms",
    "Frames a second",
    "Failed / refused",
    "Health, ms",
    "Peak MiB",
    "The load's work",
    "Its refusals",
)
_WIDTHS = (62, 25, 14, 15, 16, 10, 8)
_MARKDOWN_HEAD = f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|\n"


def _cells(row: Row) -> tuple[str, ...]:
    refusals = (
        f"{count} `{limit}`"
        + (f" in {row.refusal_seconds[limit] * 1e3:.0f} ms" if limit in row.refusal_seconds else "")
        for limit, count in row.refusals.items()
    )
    return (
        row.load,
        f"{row.prepared_p99 * 1e3:.0f} / {row.unprepared_p99 * 1e3:.0f}",
        f"{row.worst_wait * 1e3:.0f}",
        f"{row.frame_rate:.0f}",
        f"{row.light_failures} / {row.light_refusals}",
        f"{row.worst_health * 1e3:.0f}",
        f"{row.peak_bytes / MIB:.0f}",
        ", ".join(f"{count} {unit}" for unit, count in row.work.items()),
        ", ".join(refusals),
    )


def _aligned(cells: tuple[str, ...]) -> str:
    figures = map(str.rjust, cells[1:], _WIDTHS[1:])
    outcome = "; ".join(filter(None, cells[len(_WIDTHS) :])).replace("`", "")
    return "  ".join([cells[0].ljust(_WIDTHS[0]), *figures, outcome])


TEXT_HEAD = _aligned(_HEADINGS)


def as_text(row: Row) -> str:
    return "\n".join([_aligned(_cells(row)), *(f"    MISSED: {fault}" for fault in row.faults)])


def as_markdown(rows: Iterable[Row]) -> str:
    """The name of a load that missed is in bold."""
    lines = [_MARKDOWN_HEAD]
    for row in rows:
        name, *rest = _cells(row)
        lines.append(f"| {' | '.join([f'**{name}**' if row.faults else name, *rest])} |\n")
    return "".join(lines)


def with_table(page: str, rows: Iterable[Row]) -> str:
    before, after = re.split(rf"{re.escape(_MARKDOWN_HEAD)}(?:\|.*\n)*", page)
    return before + as_markdown(rows) + after
