"""A session's plans, and the commands that use them: Prepare and Submit."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from evkernels.plan import Plan
from evrun.daemon.executor.binding import BoundPlan, PortViews, bind, require_port_count
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.needs import JobNeeds, binding_bytes, needs_of, needs_on_own_buffers
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Charge, CommandCharge, PlanReserve, Use
from evrun.daemon.message_reader import PARSED_BYTES_PER_BYTE
from evrun.daemon.plans import CachedPlan, operation_in
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.commands import (
    COMMAND_BYTES,
    DeferredReply,
    Handles,
    Reserve,
    require_payload,
)
from evrun.daemon.session.receiver import Incoming
from evrun.daemon.slices import THREAD_BYTES, run_in_slices
from evrun.daemon.state import DaemonState
from evrun.errors import BeyondDevice, DeadlineExceeded, InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode
from evrun.wire.session_stream import Payload

_CACHE_BYTES = 16 << 20  # the longest list of chunks fits
_CACHE_ENTRIES = 256
_LARGEST_KEY = 256 << 10  # serialising more would hold up the loop
_BINDING_BYTES_PER_PORT = 200  # while it is being made
_SUBMIT_BYTES_PER_PORT = 32
_REPLY_BYTES_PER_BYTE = 16  # how much larger facts are in memory than in a message
_MOST_QUICK_PORTS = 256  # in all of a plan's steps; binding more takes over a millisecond
_ON_SOFT = "the daemon runs every stage if it is started with --pipeline-ev74 soft"


class _Prepared(NamedTuple):
    cached: CachedPlan
    charge: Charge  # its jobs hold this too, as they keep the plan after it is freed
    reserve: PlanReserve


class _BoundSubmit(NamedTuple):
    bound: BoundPlan
    needs: JobNeeds
    all_needs: JobNeeds  # with its command's record
    timeout: float | None
    source: _Prepared | CachedPlan  # the second if the Submit had its request


class SessionJobs:
    def __init__(self, state: DaemonState, tenant: Tenant, buffers: SessionBuffers) -> None:
        self.plans = Handles[_Prepared]("plan", state.limits.session_plans)
        self._plan_cache = state.plans
        self._executor = state.executor
        self._tenant, self._account = tenant, tenant.account
        self._buffers = buffers
        self._guests = state.guests
        # A pipeline sends the same few Submit messages again and again, so each is bound once.
        self._recent: dict[bytes, tuple[_BoundSubmit, int]] = {}
        self._recent_charge = Charge(tenant.account, Use.PLANS)
        tenant.account.drop_caches = self.forget_bindings

    def forget_bindings(self) -> None:
        """Call this when a handle or a span stops being usable."""
        self._recent.clear()
        self._recent_charge.subtract(self._recent_charge.nbytes)

    def operation_in(self, message: pb.Submit) -> str:
        prepared = self.plans.get(message.plan)
        return prepared.cached.plan.operation if prepared else operation_in(message)

    async def prepare(self, message: pb.Prepare, command: CommandCharge) -> pb.Reply:
        self.plans.require_room()
        cached = await self._admit(message)
        plan, reply = cached.plan, pb.Reply()
        with self._account.making_room(
            partial(Charge, self._account, Use.PLANS, cached.nbytes)
        ) as charge:
            prepared = reply.prepared
            prepared.workspace_bytes = plan.workspace_bytes + plan.intermediate_bytes
            prepared.extensions.extend(plan.extensions)
            cached.add_facts(prepared)
            for spec in plan.output_specs:
                await self._tenant.share.turn()
                encode(spec, prepared.outputs.add())
            await command.add_when_room(_REPLY_BYTES_PER_BYTE * reply.ByteSize())
            reserve = self._reserve_for(plan)
            self._account.making_room(partial(self._account.reserve_for_plan, reserve))
            prepared.handle = self.plans.add(_Prepared(cached, charge.retain(), reserve))
        return reply

    def free(self, handle: int) -> bool:
        """False if the handle is not a plan's."""
        if prepared := self.plans.pop(handle, None):
            prepared.charge.release()
            self._account.forget_plan(prepared.reserve)
        return prepared is not None

    async def close(self) -> None:
        self.forget_bindings()
        self._account.drop_caches = None
        for handle in list(self.plans):
            await self._tenant.share.turn()
            self.free(handle)

    async def submit(self, incoming: Incoming, reserve: Reserve) -> DeferredReply:
        command, payload, charge = incoming.message, incoming.payload, incoming.charge
        is_small = incoming.parsed_bytes <= _LARGEST_KEY * PARSED_BYTES_PER_BYTE
        key = command.submit.SerializeToString() if is_small else b""
        recent = self._recent.get(key)
        entry = recent[0] if recent else await self._bind(command.submit, key)
        bound, needs, _, timeout, _ = entry
        require_payload(command, bound.scratch.input_bytes if bound.scratch else 0)
        if bound.scratch:
            reserve.credits(bound.scratch.output_bytes)
        if not (guest := self._guest_of(command.submit)):
            job = await self._executor.submit(bound, needs, self._tenant, charge, payload, timeout)
            return _reply_to(job, entry)
        try:  # a wait for one guest's memory would hold up all the others
            job = await self._executor.submit(bound, needs, guest, charge, payload, timeout=0)
        except DeadlineExceeded:
            raise ResourceExhausted("session_memory_bytes: the job's memory does not fit") from None
        return _reply_to(job, entry)

    def repeat_now(self, command: pb.Command, charge: CommandCharge) -> DeferredReply | None:
        """Accepts a job that is bound already, unless that takes any waiting or could fail."""
        recent = self._recent.get(command.submit.SerializeToString())
        if not recent or command.payload_size or command.payload:
            return None
        entry = recent[0]
        if (scratch := entry.bound.scratch) and (scratch.inputs or scratch.outputs):
            return None
        tenant = self._guest_of(command.submit) or self._tenant
        job = self._executor.submit_now(entry.bound, entry.all_needs, tenant, charge)
        return _reply_to(job, entry) if job else None

    async def _admit(self, message: pb.Prepare | pb.Submit) -> CachedPlan:
        try:
            return await self._plan_cache.admit(message, self._tenant)
        except BeyondDevice as error:
            if self._guests is None:  # the setting helps only a pipeline process
                raise
            raise BeyondDevice(error.field, f"{error.reason}; {_ON_SOFT}") from None

    def _guest_of(self, message: pb.Submit) -> Tenant | None:
        """One that has left may have begun a stage that others share."""
        return None if self._guests is None else self._guests.get(message.tenant)

    async def _bind(self, message: pb.Submit, key: bytes) -> _BoundSubmit:
        if message.tenant and self._guests is None:
            raise InvalidRequest("tenant", "is only for the daemon's own pipeline processes")
        source: _Prepared | CachedPlan
        if message.WhichOneof("source") in ("request", "graph"):
            source = await self._admit(message)
            plan, plan_bytes = source.plan, source.nbytes + source.reply_bytes
        else:
            source = self.plans.lookup(message.plan, "plan")
            plan, plan_bytes = source.cached.plan, 0
        if not (timeout := message.timeout_seconds) >= 0:
            raise InvalidRequest("timeout_seconds", f"must be zero or more, got {timeout}")
        require_port_count("inputs", plan.inputs, len(message.inputs))
        require_port_count("outputs", plan.outputs, len(message.outputs))
        if _ports_to_bind(plan) <= _MOST_QUICK_PORTS:
            bound = bind(plan, *await self._views(message))
        else:
            with Charge(self._account, Use.COMMANDS) as charge:
                await charge.add_when_room(plan_bytes + _bytes_to_bind(plan))
                binding = partial(bind, plan, *await self._views(message))
                bound = await run_in_slices(binding, self._tenant.share)
        needs = needs_of(bound)
        heap = needs.heap + plan_bytes
        entry = _BoundSubmit(
            bound,
            needs._replace(heap=heap),
            needs._replace(heap=heap + COMMAND_BYTES),
            timeout if message.HasField("timeout_seconds") else None,
            source,
        )
        self._remember(key, entry, len(key) + plan_bytes + binding_bytes(plan))
        return entry

    def _remember(self, key: bytes, entry: _BoundSubmit, nbytes: int) -> None:
        recent, charge = self._recent, self._recent_charge
        if not key or nbytes > _CACHE_BYTES:
            return
        while len(recent) >= _CACHE_ENTRIES or charge.nbytes + nbytes > _CACHE_BYTES:
            charge.subtract(recent.pop(next(iter(recent)))[1])
        with contextlib.suppress(ResourceExhausted):
            charge.add(nbytes)
            recent[key] = entry, nbytes

    def _reserve_for(self, plan: Plan) -> PlanReserve:
        """What one job on the session's own buffers takes from the budget."""
        needs, ports = needs_on_own_buffers(plan), len(plan.inputs) + len(plan.outputs)
        message = _SUBMIT_BYTES_PER_PORT * (ports + 2) * PARSED_BYTES_PER_BYTE
        heap = COMMAND_BYTES + message + max(needs.heap, _bytes_to_bind(plan))
        heap = max(0, heap - self._account.allowance)
        return PlanReserve(needs.device_bytes + heap, heap)

    async def _views(self, message: pb.Submit) -> tuple[PortViews, PortViews]:
        return (
            await self._port_views(message.inputs, "inputs"),
            await self._port_views(message.outputs, "outputs"),
        )

    async def _port_views(self, messages: Sequence[pb.Binding], field: str) -> PortViews:
        views, is_written = [], field == "outputs"
        for index, binding in enumerate(messages):
            if index % _MOST_QUICK_PORTS == _MOST_QUICK_PORTS - 1:
                await self._tenant.share.turn()
            is_inline = not binding.HasField("view")
            views.append(
                None
                if is_inline
                else self._buffers.view(binding.view, f"{field}[{index}]", is_written)
            )
        return views


def _ports_to_bind(plan: Plan) -> int:
    return len(plan.inputs) + sum([len(step.inputs) + len(step.outputs) for step in plan.steps])


def _bytes_to_bind(plan: Plan) -> int:
    return binding_bytes(plan) + _BINDING_BYTES_PER_PORT * _ports_to_bind(plan) + THREAD_BYTES


def _reply_to(job: Job, entry: _BoundSubmit) -> DeferredReply:
    if isinstance(source := entry.source, CachedPlan):
        return DeferredReply(job.last_work, partial(_completion, job, source), job, entry.timeout)
    job.when_retired(source.charge.retain().release)
    return DeferredReply(job.last_work, partial(_completion, job, None), job, entry.timeout)


def _completion(job: Job, request: CachedPlan | None) -> tuple[pb.Reply, Payload]:
    outcome, reply = job.result(), pb.Reply()
    report = reply.completed.report
    report.device, report.emulated, report.queue_seconds, report.kernel_seconds, skipped = outcome
    if skipped:
        report.skipped.extend(skipped)
    if request:
        request.add_facts(reply.completed)
    return reply, job.inline_outputs()
