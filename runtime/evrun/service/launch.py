"""Starts a job, staging the ports whose bytes travel inline."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evkernels.packing import Bytes
from evkernels.plan import Plan, PortNeed
from evkernels.tiles import round_up
from evrun.errors import Error
from evrun.executor.job import Job, Report, Tenant
from evrun.memory.buffer import View
from evrun.service.runtime import Runtime
from evrun.wire.payload import Payload, scatter

_CACHE_LINE = 64

Bindings = Sequence[View | None]  # None stands for an inline port


@dataclass(frozen=True, slots=True)
class Launched:
    job: Job
    download: asyncio.Future[Payload | Error] | None

    @property
    def finished(self) -> asyncio.Future[Payload | Error] | asyncio.Future[Report | Error]:
        return self.download or self.job.outcome

    def result(self) -> tuple[Report, Payload]:
        """Once finished: the report and the inline outputs, or the job's error."""
        report = self.job.outcome.result()
        if isinstance(report, Error):
            raise report
        payload = self.download.result() if self.download else []
        if isinstance(payload, Error):
            raise payload
        return report, payload


def inline_bytes(needs: Sequence[PortNeed], bindings: Bindings) -> int:
    return sum(need.size for need, view in zip(needs, bindings, strict=True) if view is None)


async def launch(
    runtime: Runtime,
    tenant: Tenant,
    plan: Plan,
    inputs: Bindings,
    outputs: Bindings,
    payload: Payload,
    collect: Callable[[list[Bytes]], Payload],
) -> Launched:
    """`payload` holds the inline inputs, and `collect` copies the inline outputs."""
    executor = runtime.executor
    needs, bindings = (*plan.inputs, *plan.outputs), (*inputs, *outputs)
    split = len(inputs)
    offsets, size = {}, 0
    for port, (need, view) in enumerate(zip(needs, bindings, strict=True)):
        if view is None:
            offsets[port] = size
            size += round_up(need.size, _CACHE_LINE)
    if not offsets:
        views = [view for view in bindings if view is not None]
        return Launched(executor.submit(plan, views[:split], views[split:], tenant), None)

    runtime.allocator.require_room()
    staging = await runtime.allocator.allocate(size, tenant.account, tenant.memory_user)
    try:
        views = [
            view or View(staging, offsets[port], needs[port].size)
            for port, view in enumerate(bindings)
        ]
        sent = [views[port] for port in offsets if port < split]
        wanted = [views[port] for port in offsets if port >= split]
        if sent:
            executor.copy((), sent, lambda: scatter(payload, [view.cpu_bytes() for view in sent]))
        job = executor.submit(plan, views[:split], views[split:], tenant)
        if not wanted:
            return Launched(job, None)
        return Launched(
            job, executor.copy(wanted, (), lambda: collect([view.cpu_bytes() for view in wanted]))
        )
    finally:
        staging.free()  # the work above has leased it
