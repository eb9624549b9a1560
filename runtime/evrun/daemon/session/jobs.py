"""A session's plans, and the commands that use them: Prepare and Submit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cachetools

from evrun.daemon.executor.binding import BoundPlan, PortViews, bind, require_port_count
from evrun.daemon.executor.job import Job, Tenant
from evrun.daemon.plans import CachedPlan, operation_in
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.commands import DeferredReply, Handles, ReserveReply, require_payload
from evrun.daemon.state import DaemonState
from evrun.errors import InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode
from evrun.wire.session_stream import Payload, gather, scatter

_CACHE_BYTES = 8 << 20  # the longest list of chunks fits
_LEAST_ENTRY_BYTES = _CACHE_BYTES // 256
_BYTES_PER_MESSAGE_BYTE = 16  # roughly, how much a Submit grows as it becomes views


class _BoundSubmit(NamedTuple):
    bound: BoundPlan
    request: CachedPlan | None  # if it came in the Submit, whose reply then has its facts
    nbytes: int


class SessionJobs:
    def __init__(self, state: DaemonState, tenant: Tenant, buffers: SessionBuffers) -> None:
        self.plans = Handles[CachedPlan]("plan", state.limits.session_plans)
        self._plan_cache = state.plans
        self._executor = state.executor
        self._tenant = tenant
        self._buffers = buffers
        # A pipeline sends the same few Submit messages again and again, so each is bound once.
        self._recent = cachetools.FIFOCache[bytes, _BoundSubmit](_CACHE_BYTES, lambda s: s.nbytes)

    def forget_bindings(self) -> None:
        """Call this when a handle or a span stops being usable."""
        self._recent.clear()

    def operation_in(self, message: pb.Submit) -> str:
        prepared = self.plans.get(message.plan)
        return prepared.plan.operation if prepared else operation_in(message)

    async def prepare(self, message: pb.Prepare) -> pb.Reply:
        self.plans.require_room()
        cached = await self._plan_cache.admit(message)
        plan = cached.plan
        prepared = pb.Prepared(
            handle=self.plans.add(cached),
            workspace_bytes=plan.workspace_bytes + plan.intermediate_bytes,
            extensions=plan.extensions,
        )
        cached.add_facts(prepared)
        for spec in plan.output_specs:
            encode(spec, prepared.outputs.add())
        return pb.Reply(prepared=prepared)

    async def submit(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> DeferredReply:
        key = command.submit.SerializeToString()
        recent = self._recent[key] if key in self._recent else await self._bind(command.submit, key)
        bound, request, _ = recent
        if bound.scratch:
            require_payload(command, bound.scratch.input_bytes)
            reserve_reply(bound.scratch.output_bytes)
            upload = partial(scatter, payload)
            job = await self._executor.submit_with_scratch(bound, self._tenant, upload, gather)
        else:
            require_payload(command, 0)
            job = self._executor.submit(bound, self._tenant)
        return DeferredReply(job.last_work, partial(_completion, job, request), job)

    async def _bind(self, message: pb.Submit, key: bytes) -> _BoundSubmit:
        request = None
        if message.WhichOneof("source") in ("request", "graph"):
            request = await self._plan_cache.admit(message)
        cached = request or self.plans.lookup(message.plan, "plan")
        if not (timeout := message.timeout_seconds) >= 0:
            raise InvalidRequest("timeout_seconds", f"must be zero or more, got {timeout}")
        require_port_count("inputs", cached.plan.inputs, len(message.inputs))
        require_port_count("outputs", cached.plan.outputs, len(message.outputs))
        inputs = self._views(message.inputs, "inputs")
        outputs = self._views(message.outputs, "outputs")
        # A prepared plan is in memory anyway, and its binding is up to a third as large.
        held = cached.nbytes if request else cached.nbytes // 3
        nbytes = max(_BYTES_PER_MESSAGE_BYTE * len(key), held, _LEAST_ENTRY_BYTES)
        entry = _BoundSubmit(bind(cached.plan, inputs, outputs), request, nbytes)
        if nbytes <= _CACHE_BYTES:
            self._recent[key] = entry
        return entry

    def _views(self, messages: Sequence[pb.Binding], field: str) -> PortViews:
        return [
            self._buffers.view(binding.view, f"{field}[{index}]", written=field == "outputs")
            if binding.HasField("view")
            else None
            for index, binding in enumerate(messages)
        ]


def _completion(job: Job, request: CachedPlan | None) -> tuple[pb.Reply, Payload]:
    outcome, reply = job.result(), pb.Reply()
    report = reply.completed.report
    report.device, report.emulated, report.queue_seconds, report.kernel_seconds, skipped = outcome
    if skipped:
        report.skipped.extend(skipped)
    if request:
        request.add_facts(reply.completed)
    return reply, job.inline_outputs()
