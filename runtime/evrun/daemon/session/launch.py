"""Starts a job that needs memory of its own: for inline ports, or for a graph's intermediates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evkernels.descriptor import CACHE_LINE
from evkernels.graph import AnyPlan, GraphPlan
from evkernels.packing import Bytes
from evkernels.plan import PortNeed
from evkernels.spec import has_holes
from evkernels.tiles import round_up
from evrun.daemon.executor.binding import bind
from evrun.daemon.executor.graph_run import GraphRun
from evrun.daemon.executor.job import Report, Submission, Tenant
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.buffer import View
from evrun.daemon.runtime import Runtime
from evrun.wire.session_stream import Payload, scatter

Bindings = Sequence[View | None]  # None stands for an inline port


class Launched(NamedTuple):
    job: Submission
    download: Work[Payload] | None = None

    @property
    def last_step(self) -> Work[Any]:
        return self.download or self.job

    def result(self) -> tuple[Report, Payload]:
        """Once the last step has retired: the report and the inline outputs, or the job's error."""
        return self.job.result(), self.download.result() if self.download else []


def inline_bytes(needs: Sequence[PortNeed], bindings: Bindings) -> int:
    return sum(need.size for need, view in zip(needs, bindings, strict=True) if view is None)


async def launch(
    runtime: Runtime,
    tenant: Tenant,
    plan: AnyPlan,
    inputs: Bindings,
    outputs: Bindings,
    payload: Sequence[bytes | memoryview],
    collect: Callable[[list[Bytes]], Payload],
) -> Launched:
    """`payload` holds the inline inputs, and `collect` copies the inline outputs."""
    executor = runtime.executor
    needs, bindings = (*plan.inputs, *plan.outputs), (*inputs, *outputs)
    split = len(inputs)
    scratch_bytes = plan.scratch_bytes if isinstance(plan, GraphPlan) else 0
    offsets, size = {}, scratch_bytes
    for port, (need, view) in enumerate(zip(needs, bindings, strict=True)):
        if view is None:
            offsets[port] = size
            size += round_up(need.size, CACHE_LINE)
    # Holes and skipped outputs are not written, so they would show even this tenant earlier bytes.
    may_skip = isinstance(plan, GraphPlan) and plan.may_skip
    sends_unwritten = any(
        (has_holes(spec) or may_skip) and view is None
        for spec, view in zip(plan.output_specs, outputs, strict=True)
    )
    user = None if sends_unwritten else tenant.memory_user
    runtime.allocator.require_room()
    staging = await runtime.allocator.allocate(size, tenant.account, user)
    try:
        views = [
            view or View(staging, offsets[port], needs[port].size)
            for port, view in enumerate(bindings)
        ]
        sent = [views[port] for port in offsets if port < split]
        wanted = [views[port] for port in offsets if port >= split]
        if sent:
            executor.copy((), sent, lambda: scatter(payload, [view.cpu_bytes() for view in sent]))
        job: Submission
        if isinstance(plan, GraphPlan):
            scratch = View(staging, 0, scratch_bytes)
            job = executor.submit_graph(
                GraphRun(plan, views[:split], views[split:], scratch, tenant)
            )
        else:
            job = executor.submit(bind(plan, views[:split], views[split:]), tenant)
        if not wanted:
            return Launched(job)
        # Empty outputs conflict with nothing, so their bytes alone would not wait for the job.
        download = executor.copy(
            wanted, (), lambda: collect([view.cpu_bytes() for view in wanted]), after=job
        )
        return Launched(job, download)
    finally:
        staging.free()  # the work above has leased it
