"""What the commands print, and how it survives odd names, pipes and locales."""

import contextlib
import dataclasses
import json
import locale
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from evrun.wire.identity import escaped

if TYPE_CHECKING:
    from rich.console import Console

    from evrun.client.jobs import Result
    from evrun.wire.status import Status


def printable(text: str) -> str:
    """Escapes line breaks, control codes and whatever stdout cannot encode."""
    return escaped(text).encode(_encoding(), "backslashreplace").decode(_encoding())


def size_text(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count:.0f} B"


def has_unicode() -> bool:
    # Python writes UTF-8 even under LC_ALL=C, where the terminal may not read it.
    return all("utf" in name.lower() for name in (_encoding(), locale.getencoding()))


def note(message: str) -> None:
    """One line on stderr."""
    if sys.stderr:  # print() would fall back on stdout
        with contextlib.suppress(OSError):
            print(f"evrun: {printable(message)}", file=sys.stderr)


def print_json(report: dict[str, Any], stderr: bool = False) -> None:
    print(json.dumps(report), file=sys.stderr if stderr else sys.stdout, flush=True)


def print_status_json(address: str, status: "Status") -> None:
    print_json({"address": address, **dataclasses.asdict(status)})


def plain_console(stderr: bool = False) -> "Console":
    """A console that never reads text as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_line(text: str, style: str | None = None) -> None:
    """Never wrapped, so that a path or an address in it can be copied."""
    plain_console().print(printable(text), style=style, soft_wrap=True)


def print_table(
    labels: Sequence[str], rows: Iterable[Sequence[object]], figures: Sequence[str] = ()
) -> None:
    """After a blank line. The columns of `figures` come last, and are aligned on the right."""
    from rich.table import Column, Table

    columns = [Column(heading, overflow="fold") for heading in labels]
    columns += [Column(heading, overflow="fold", justify="right") for heading in figures]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold cyan")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    plain_console().print("", table)


def describe_run(result: "Result") -> str:
    where = " (emulated on the host CPU)" if result.emulated else ""
    return f"Ran on {result.device}{where}; the kernel took {result.timing.kernel * 1e3:.3f} ms"


def run_report(result: "Result") -> dict[str, Any]:
    timing = {"queue_seconds": result.timing.queue, "kernel_seconds": result.timing.kernel}
    return {"device": result.device, "emulated": result.emulated, "timing": timing}


def _encoding() -> str:
    return getattr(sys.stdout, "encoding", None) or "utf-8"
