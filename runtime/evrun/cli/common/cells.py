"""Names and figures, as they are written in the narrow cells of the overview's tables."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

WARNING, HEADING = "bold yellow", "bold cyan"


def short(value: float, base: int = 1000, units: Sequence[str] = ("", *"kMGTP")) -> str:
    """In at most four characters."""
    if not value:
        return "-"
    while value >= 999.5 and len(units) > 1:
        value, units = value / base, units[1:]
    has_tenths = value < 9.95 and (units[0] or isinstance(value, float))
    return f"{value:.{1 if has_tenths else 0}f}{units[0]}"


def short_bytes(count: float) -> str:
    return short(count, 1024, ("", *"KMGTP"))


def milliseconds(seconds: float) -> str:
    if seconds >= 9.9995:
        return f"{seconds:.0f}s"
    digits = 2 if seconds < 0.000995 else 1 if seconds < 0.00995 else 0
    return f"{seconds * 1e3:.{digits}f}" if seconds else "-"


def cut(text: str, cells: int) -> str:
    """To exactly that width. It loses its middle, since similar names differ at either end."""
    if cell_len(text) > cells:
        tail = text[-(cells // 3) :]
        while cell_len(tail) > cells // 3:
            tail = tail[1:]
        text = f"{set_cell_size(text, cells - cell_len(tail) - 1)}~{tail}"
    return set_cell_size(text, cells)


def more_line(count: int) -> Text:
    return Text(f"and {count} more; evrun status lists all", "dim")
