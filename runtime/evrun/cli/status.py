"""evrun status"""

import dataclasses
from collections.abc import Sequence

from evrun.cli.common.connection import DaemonFlags
from evrun.cli.common.flags import AsJson, flag
from evrun.cli.common.terminal import print_json, print_line, print_table
from evrun.wire.addresses import AUTO
from evrun.wire.status import DeviceStatus, SessionStatus, Status


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RunningDaemonFlags(DaemonFlags):
    connect: str = flag("ADDRESS", "The daemon's unix:PATH or HOST:PORT, or auto for yours.", AUTO)


def command(daemon: _RunningDaemonFlags, as_json: AsJson = False) -> None:
    """Show a running daemon's devices, sessions, pools and limits."""
    address, report = daemon.fetch_status()
    if as_json:
        print_json({"address": address, **dataclasses.asdict(report)})
    else:
        print_line(f"evrun {report.version} at {address}")
        _print_tables(report)


def _print_tables(report: Status) -> None:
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
    print_table(devices, map(_device_row, report.devices))
    print_table(("Target", "Operations"), operations)
    print_table(sessions, [*map(_session_row, report.sessions)] or [("none",)])
    print_table(("Pool", "Idle", "Hits", "Misses"), pools or [("none",)])
    print_table(("Memory and jobs", "Now"), in_use.items())
    print_table(("Limit", "At most"), limits)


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


def _bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count} B"
