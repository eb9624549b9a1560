"""Describes the daemon's state, for GetStatus and the metrics."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from importlib import metadata
from itertools import islice
from operator import attrgetter
from time import monotonic
from typing import Any

from evkernels.ops import CONTRACTS
from evkernels.plan import Target
from evrun.daemon.executor.model_queues import ModelQueues
from evrun.daemon.executor.queue import DeviceQueue
from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.session.serving import Sessions
from evrun.daemon.state import DaemonState
from evrun.daemon.telemetry.lag import LagProbe
from evrun.daemon.telemetry.logs import JobLog
from evrun.daemon.telemetry.paced import PacedReport
from evrun.daemon.telemetry.recent import Window, percentiles_of
from evrun.v1.runtime_pb2 import GetStatusResponse
from evrun.wire.convert import encode
from evrun.wire.errors import wire_text
from evrun.wire.status import MAX_CLIENTS, MAX_REFUSAL, DeviceStatus

_VERSION = metadata.version("evrun")
_ROWS_AT_ONCE = 32  # of cameras or watchers

_tenant_of = attrgetter("tenant")


class Monitor:
    """Describes the daemon. Readers use `serialized`, so that they cannot slow its clients."""

    def __init__(self, state: DaemonState, sessions: Sessions, pipelines: Registry) -> None:
        self.state = state
        self.window = Window(state)
        self._sessions, self.pipelines = sessions, pipelines
        self._report = PacedReport(state.turns, self._pieces)

    async def serialized(self) -> bytes:
        """A GetStatusResponse that was made after this call began."""
        return await self._report.read()

    def snapshot(self) -> GetStatusResponse:
        """All but the cameras and the watchers.

        It fills the message directly, as going through `Status` takes five times as long.
        """
        executor, now = self.state.executor, monotonic()
        usage, pool = executor.allocator.usage, executor.allocator.pool
        seconds = self.window.move_to(now)
        status = GetStatusResponse(
            version=_VERSION,
            leased_bytes=usage.leased_bytes,
            allocated_bytes=usage.owned_bytes - usage.staging_bytes,
            pooled_bytes=pool.nbytes,
            jobs_in_flight=len(executor.jobs),
            staging_bytes=usage.staging_bytes,
            quarantined_bytes=usage.quarantined_bytes,
            claimed_bytes=executor.allocator.budget.claimed,
            window_seconds=seconds,
            loop_lag_seconds=self.window.worst_lag,
            loop_load=min(1, self.window.loop_cpu_seconds / seconds),
        )
        encode(self.state.limits, status.limits)
        for queue in executor.queues.values():
            encode(self._describe(queue, seconds), status.devices.add())
        for size, misses in sorted(pool.misses.items()):
            idle, hits = len(pool.by_size.get(size, ())), pool.hits[size]
            status.pools.add(block_bytes=size, idle_blocks=idle, hits=hits, misses=misses)
        self._add_clients(status, now)
        self._add_models(status)
        return status

    def _pieces(self) -> Iterator[bytes]:
        """Messages that are put end to end are read as one."""
        lists = {
            "cameras": [camera.figures() for camera in self.pipelines.cameras.values()],
            "watchers": [watcher.figures() for watcher in self.pipelines.watchers],
        }
        yield self.snapshot().SerializeToString()
        for name, rows in lists.items():
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part: Any = {name: rows[start : start + _ROWS_AT_ONCE]}
                yield GetStatusResponse(**part).SerializeToString()

    def _add_clients(self, status: GetStatusResponse, now: float) -> None:
        jobs, window_seconds = list(self.state.executor.jobs), status.window_seconds
        owners = list(map(_tenant_of, jobs))
        in_flight = Counter(owners)
        oldest = dict(zip(reversed(owners), reversed(jobs), strict=True))
        for session in self._sessions.open:
            tenant = session.tenant
            status.sessions.add(
                id=tenant.id,
                jobs_in_flight=in_flight.get(tenant),
                memory_bytes=tenant.account.used,
                device_seconds=tenant.device_seconds,
                **session.holdings(),
            )
        tenants = list(islice(self.state.tenants, MAX_CLIENTS))
        activities = list(map(self.window.activity_of, tenants))
        for tenant, own, times in zip(tenants, activities, percentiles_of(activities), strict=True):
            client, before = status.clients.add(), own.marks[0]
            client.id, client.name, client.peer = tenant.id, tenant.name, wire_text(tenant.peer)
            client.priority = "background" if tenant.is_background else "normal"
            client.device_seconds = tenant.device_seconds
            client.device_share = (tenant.device_seconds - before.device_seconds) / window_seconds
            client.loop_share = (tenant.share.seconds - before.loop_seconds) / window_seconds
            client.claimed_bytes = tenant.account.claim
            client.buffer_bytes, client.job_bytes, client.plan_bytes, client.command_bytes = (
                tenant.account.held
            )
            if own.jobs > before.jobs:
                seconds = own.rate_seconds(now, window_seconds)
                client.jobs_per_second = (own.jobs - before.jobs) / seconds
                client.bytes_per_second = (own.nbytes - before.nbytes) / seconds
            client.queue_p50_seconds, client.queue_p99_seconds = times[:2]
            client.kernel_p50_seconds, client.kernel_p99_seconds = times[2:]
            if job := oldest.get(tenant):
                client.jobs_in_flight = in_flight[tenant]
                so_far = job.queue_seconds + job.kernel_seconds  # in its earlier turns
                client.waiting_seconds = max(so_far, now - job.waiting_since)
            if tenant.refusals:
                client.refusals = tenant.refusals
                client.recent_refusals = tenant.refusals - before.refusals
                client.last_refusal = wire_text(tenant.last_refusal[:MAX_REFUSAL])

    def _add_models(self, status: GetStatusResponse) -> None:
        queues = self.state.executor.queues.get(Target.MLA)
        for name, nbytes in sorted(self.state.models.memory_by_name().items()):
            model = status.models.add(name=name, memory_bytes=nbytes)
            if isinstance(queues, ModelQueues) and (queue := queues.by_name.get(name)):
                model.busy, model.queued_jobs = queue.busy, queue.queued_jobs
                model.device_seconds = queue.device_seconds

    def _describe(self, queue: DeviceQueue | ModelQueues, window_seconds: float) -> DeviceStatus:
        capabilities = queue.capabilities
        recent_seconds = queue.device_seconds - self.window.device_seconds_before(queue.target)
        return DeviceStatus(
            target=queue.target,
            name=queue.device.name,
            emulated=queue.emulated,
            isa=capabilities.isa,
            workers=capabilities.workers,
            operations=tuple(
                contract.name
                for contract in CONTRACTS
                if queue.target in contract.targets
                and (contract.opcode, contract.abi_version) in capabilities.operations
            ),
            busy=queue.busy,
            queued_jobs=queue.queued_jobs,
            restarts=queue.device.restarts,
            load=min(1, recent_seconds / window_seconds),
            device_seconds=queue.device_seconds,
        )


@contextlib.asynccontextmanager
async def monitoring(
    state: DaemonState, sessions: Sessions, pipelines: Registry, job_log: JobLog
) -> AsyncIterator[Monitor]:
    monitor = Monitor(state, sessions, pipelines)
    job_log.window = monitor.window
    state.on_departure.append(monitor.window.forget)
    with contextlib.closing(LagProbe(state, monitor.window.count_lag)):
        yield monitor
