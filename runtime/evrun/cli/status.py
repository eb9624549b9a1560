"""evrun status"""

import dataclasses
from collections.abc import Iterator, Sequence

from evrun.cli.common.camera_tables import size_of, stage_times
from evrun.cli.common.connection import StatusFlags
from evrun.cli.common.flags import AsJson
from evrun.cli.common.overview import busiest_first, main_use, name_of, print_overview
from evrun.cli.common.terminal import print_status_json, print_table, size_text
from evrun.wire.status import CameraStatus, DeviceStatus, ModelStatus, Status, WatcherStatus

# By the letter of its id: a watch or a publisher, and a pipeline process. Neither is in `sessions`.
_TRANSPORTS = {"w": "stream", "p": "shared"}


def command(daemon: StatusFlags, as_json: AsJson = False) -> None:
    address, report = daemon.fetch_status()
    if as_json:
        print_status_json(address, report)
        return
    print_overview(address, report)
    _print_details(report)


def _print_details(report: Status) -> None:
    clients = (
        "Id",
        "Client",
        "Transport",
        "Buffers",
        "Plans",
        "Jobs",
        "Most memory",
        "Device time",
    )
    devices = ("Target", "Device", "Emulated", "ISA", "Workers", "Restarts", "State", "Queued")
    in_use = {
        "Allocated": size_text(report.allocated_bytes),
        "Staging": size_text(report.staging_bytes),
        "Pooled for reuse": _pools(report),
        "Leased to jobs": size_text(report.leased_bytes),
        "Quarantined": size_text(report.quarantined_bytes),
        "Jobs in flight": report.jobs_in_flight,
    }
    operations = [(d.target, ", ".join(d.operations) or "none") for d in report.devices]
    limits = [
        (name, size_text(value) if name.endswith("_bytes") else f"{value:g}")
        for name, value in dataclasses.asdict(report.limits).items()
    ]
    if report.clients:
        print_table(clients, _client_rows(report))
    if report.cameras:
        cameras = ("Camera", "Kind", "Size", "Watchers", "Done", "Reconnects")
        print_table(cameras, map(_camera_row, report.cameras))
    if report.watchers:
        watchers = ("Watcher", "Camera", "Pipeline", "Done", "Stage ms")
        print_table(watchers, map(_watcher_row, report.watchers))
    if report.models:
        print_table(("Model", "Memory", "Queued", "Device time"), map(_model_row, report.models))
    print_table(devices, map(_device_row, report.devices))
    print_table(("Target", "Operations"), operations)
    print_table(("Memory and jobs", "Now"), in_use.items())
    print_table(("Limit", "At most"), limits)


def _client_rows(report: Status) -> Iterator[Sequence[object]]:
    sessions = {
        s.id: ("shared" if s.shared_memory else "inline", s.buffers, s.plans)
        for s in report.sessions
    }
    for client in busiest_first(report):
        transport = _TRANSPORTS.get(client.id[:1], "Execute")
        yield (
            client.id,
            name_of(client),
            *sessions.get(client.id, (transport, "-", "-")),
            client.jobs_in_flight,
            main_use(client),
            f"{client.device_seconds:.3f} s",
        )


def _camera_row(camera: CameraStatus) -> Sequence[object]:
    size = size_of(camera)
    return camera.name, camera.kind, size, camera.watchers, camera.done, camera.reconnects


def _watcher_row(watcher: WatcherStatus) -> Sequence[object]:
    pipeline = watcher.pipeline or "-"
    return watcher.client, watcher.camera, pipeline, watcher.done, stage_times(watcher)


def _model_row(model: ModelStatus) -> Sequence[object]:
    seconds = f"{model.device_seconds:.3f} s"
    return model.name, size_text(model.memory_bytes), model.queued_jobs, seconds


def _pools(report: Status) -> str:
    idle, hits = sum(p.idle_blocks for p in report.pools), sum(p.hits for p in report.pools)
    allocations = hits + sum(pool.misses for pool in report.pools)
    reuse = f"; {hits / allocations:.0%} of allocations reused one" if allocations else ""
    return f"{size_text(report.pooled_bytes)}, {idle} idle{reuse}"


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
