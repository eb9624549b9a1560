"""evrun status"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evrun.cli.daemon import open_client
from evrun.cli.options import AsJson
from evrun.cli.terminal import plain_console, print_json, printable
from evrun.wire.status import DeviceStatus, Status
from evrun.wire.transport import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from rich.table import Table


def status(
    connect: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The daemon's unix:PATH or HOST:PORT.")
    ] = DEFAULT_ADDRESS,
    as_json: AsJson = False,
) -> None:
    """Show a running daemon's devices, memory and limits."""
    with open_client(connect) as client:
        report = client.status()
    if as_json:
        print_json({"address": connect, **dataclasses.asdict(report)})
        return
    console = plain_console()
    console.print(printable(f"evrun {report.version} at {connect}"), soft_wrap=True)
    for table in _tables(report):
        console.print()
        console.print(table)


def _tables(report: Status) -> list["Table"]:
    limits = report.limits
    devices = ("Target", "Device", "Emulated", "ISA", "Workers", "State", "Operations")
    in_use = {
        "Allocated": _bytes(report.allocated_bytes),
        "Leased to jobs": _bytes(report.leased_bytes),
        "Pooled for reuse": _bytes(report.pooled_bytes),
        "Jobs in flight": report.jobs_in_flight,
    }
    at_most = {
        "Memory": _bytes(limits.memory_bytes),
        "Sessions": limits.sessions,
        "Memory per session": _bytes(limits.session_memory_bytes),
        "Jobs per session": limits.session_jobs,
        "Buffers per session": limits.session_buffers,
        "Plans per session": limits.session_plans,
        "Execute message": _bytes(limits.execute_message_bytes),
    }
    return [
        _table(devices, map(_device_row, report.devices)),
        _table(("Memory and jobs", "Now"), in_use.items()),
        _table(("Limit", "At most"), at_most.items()),
    ]


def _device_row(device: DeviceStatus) -> Sequence[object]:
    state = "busy" if device.busy else "idle"
    return (
        device.target,
        device.name,
        "on host CPU" if device.emulated else "no",
        device.isa,
        device.workers,
        f"{state}, {device.queued_jobs} queued" if device.queued_jobs else state,
        ", ".join(device.operations) or "none",
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Column, Table

    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold cyan")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    return table


def _bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count} B"
