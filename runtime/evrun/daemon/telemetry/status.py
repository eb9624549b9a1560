"""Describes the daemon's state, for GetStatus and the metrics."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from importlib import metadata

from evkernels.ops import CONTRACTS
from evrun.daemon.executor.queue import DeviceQueue
from evrun.daemon.session.serving import Sessions
from evrun.daemon.state import DaemonState
from evrun.daemon.telemetry.logs import JobLog
from evrun.wire.status import DeviceStatus, PoolStatus, Status

_VERSION = metadata.version("evrun")


@contextlib.asynccontextmanager
async def monitoring(
    state: DaemonState, sessions: Sessions, job_log: JobLog
) -> AsyncIterator[Callable[[], Status]]:
    """Gives the function that describes the daemon."""
    yield partial(status_of, state, sessions)


def status_of(state: DaemonState, sessions: Sessions) -> Status:
    executor = state.executor
    usage, pool = executor.allocator.usage, executor.allocator.pool
    return Status(
        version=_VERSION,
        devices=tuple(map(_describe, executor.queues.values())),
        limits=state.limits,
        leased_bytes=usage.leased_bytes,
        allocated_bytes=usage.owned_bytes - usage.staging_bytes,
        pooled_bytes=pool.nbytes,
        jobs_in_flight=len(executor.jobs),
        staging_bytes=usage.staging_bytes,
        quarantined_bytes=usage.quarantined_bytes,
        sessions=sessions.statuses(),
        pools=tuple(
            PoolStatus(
                block_bytes=size,
                idle_blocks=len(pool.by_size.get(size, ())),
                hits=pool.hits[size],
                misses=misses,
            )
            for size, misses in sorted(pool.misses.items())
        ),
    )


def _describe(queue: DeviceQueue) -> DeviceStatus:
    capabilities = queue.capabilities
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
        queued_jobs=len(queue.waiting),
        restarts=queue.device.restarts,
    )
