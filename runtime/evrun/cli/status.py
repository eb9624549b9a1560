"""evrun status"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evrun.cli.daemon import AccessFlags, address_of, fetch_status
from evrun.cli.flag_groups import with_flag_groups
from evrun.cli.options import AsJson
from evrun.cli.terminal import plain_console, print_json, printable
from evrun.wire.addresses import AUTO
from evrun.wire.status import DeviceStatus, SessionStatus, Status

if TYPE_CHECKING:
    from rich.table import Table


@with_flag_groups
def status(
    connect: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The daemon's unix:PATH or HOST:PORT, or auto for your own."
        ),
    ] = AUTO,
    as_json: AsJson = False,
    *,
    access: AccessFlags,
) -> None:
    """Show a running daemon's devices, sessions, pools and limits."""
    address = address_of(connect)
    report = fetch_status(address, access)
    if as_json:
        print_json({"address": address, **dataclasses.asdict(report)})
        return
    console = plain_console()
    console.print(printable(f"evrun {report.version} at {address}"), soft_wrap=True)
    for table in _tables(report):
        console.print()
        console.print(table)


def _tables(report: Status) -> list["Table"]:
    devices = ("Target", "Device", "Emulated", "ISA", "Workers", "Restarts", "State", "Queued")
    sessions = ("Session", "Transport", "Buffers", "Plans", "Jobs", "Memory", "Device time")
    in_use = {
        "Allocated": _bytes(report.allocated_bytes),
        "Staging": _bytes(report.staging_bytes),
        "Pooled for reuse": _bytes(report.pooled_bytes),
        "Leased to jobs": _bytes(report.leased_bytes),
        "Quarantined": _bytes(report.quarantined_bytes),
        "Jobs in flight": report.jobs_in_flight,
    }
    operations = [(d.target, ", ".join(d.operations) or "none") for d in report.devices]
    pools = [(_bytes(p.block_bytes), p.idle_blocks, p.hits, p.misses) for p in report.pools]
    limits = [
        (name, _bytes(value) if name.endswith("_bytes") else f"{value:g}")
        for name, value in dataclasses.asdict(report.limits).items()
    ]
    return [
        _table(devices, map(_device_row, report.devices)),
        _table(("Target", "Operations"), operations),
        _table(sessions, [*map(_session_row, report.sessions)] or [("none",)]),
        _table(("Pool", "Idle", "Hits", "Misses"), pools or [("none",)]),
        _table(("Memory and jobs", "Now"), in_use.items()),
        _table(("Limit", "At most"), limits),
    ]


def _session_row(session: SessionStatus) -> Sequence[object]:
    return (
        session.id,
        "shared" if session.shared_memory else "inline",
        session.buffers,
        session.plans,
        session.jobs_in_flight,
        _bytes(session.memory_bytes),
        f"{session.device_seconds:.3f} s",
    )


def _device_row(device: DeviceStatus) -> Sequence[object]:
    return (
        device.target,
        device.name,
        "on host CPU" if device.emulated else "no",
        device.isa,
        device.workers,
        device.restarts,
        "busy" if device.busy else "idle",
        device.queued_jobs,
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
