"""Dispatches one session's commands, and owns its plans."""

import asyncio
from collections.abc import Sequence
from typing import Any

from evrun.devices.device import MAX_RELOCATIONS
from evrun.errors import Error, InvalidRequest, ResourceExhausted, Unsupported
from evrun.executor.binding import require_port_count
from evrun.executor.job import Tenant
from evrun.memory.buffer import View
from evrun.service.accepted import Accepted, Answer, ReserveReply, require_payload
from evrun.service.buffers import SessionBuffers
from evrun.service.handles import Handles
from evrun.service.launch import inline_bytes, launch
from evrun.service.plans import Admitted, operation_in
from evrun.service.runtime import Runtime
from evrun.service.side_socket import SideChannel
from evrun.service.transfers import Transfers
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode
from evrun.wire.payload import Payload, gather

_MAX_PENDING_REFUSALS = 1024


class Commands:
    def __init__(self, runtime: Runtime, tenant: Tenant, side: SideChannel) -> None:
        limits = runtime.limits
        self.buffers = SessionBuffers(
            runtime.allocator, tenant.account, limits.session_buffers, side
        )
        self.plans = Handles[Admitted]("plan", limits.session_plans)
        self._runtime = runtime
        self._tenant = tenant
        self._transfers = Transfers(runtime.executor, self.buffers)
        self._pending_refusals: set[asyncio.Future[Any]] = set()

    async def start(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> pb.Reply | Accepted:
        kind = command.WhichOneof("kind")
        if kind not in ("free", "unmap"):
            self._runtime.require_serving()
        match kind:
            case "submit":
                return await self._submit(command, payload, reserve_reply)
            case "write":
                return self._transfers.write(command, payload)
            case "read":
                return self._transfers.read(command.read, reserve_reply)
            case "map":
                return self._transfers.map(command, reserve_reply)
            case "unmap":
                self.buffers.end_map(command.unmap.command)
                return pb.Reply()
            case "allocate":
                return pb.Reply(allocated=await self.buffers.allocate(command))
            case "adopt":
                return pb.Reply(allocated=await self.buffers.adopt(command.id))
            case "prepare":
                return self._prepare(command.prepare)
            case "free":
                if not self.plans.items.pop(command.free.handle, None):
                    self.buffers.free(command.free.handle)
                return pb.Reply()
        raise Unsupported("kind", "the command is empty, or only a newer evrun knows it")

    def refused(self, command: pb.Command, error: Error) -> None:
        """Commands that are already on their way must not take old bytes for this one's result."""
        message, buffers = command.submit, self.buffers
        if command.HasField("submit"):
            admitted = self.plans.items.get(message.plan)
            operation = admitted.plan.operation if admitted else operation_in(message.request)
            self._runtime.journal.refused(self._tenant, operation, error)
        reads = buffers.known_spans(port.view for port in message.inputs[:MAX_RELOCATIONS])
        writes = buffers.known_spans(
            [command.write.view, *(port.view for port in message.outputs[:MAX_RELOCATIONS])]
        )
        lost = []
        for view in writes:
            parts = [view] if view.buffer.block.writable else []
            # A refusal must not cost the caller its input, or what it is writing in a map.
            for kept in (*reads, *buffers.mapped_in(view.buffer)):
                parts = [part for whole in parts for part in whole.without(kept)]
            lost += parts
        if lost:
            self._invalidate(lost, error)

    def _invalidate(self, views: list[View], error: Error) -> None:
        # A refusal holds no credit, yet its mark waits for the work before it.
        if len(self._pending_refusals) >= _MAX_PENDING_REFUSALS:
            raise ResourceExhausted(
                f"over {_MAX_PENDING_REFUSALS} refused commands wait behind this session's jobs"
            )
        marked = self._runtime.executor.invalidate(views, error)
        if not marked.done():
            self._pending_refusals.add(marked)
            marked.add_done_callback(self._pending_refusals.remove)

    def _prepare(self, message: pb.Prepare) -> pb.Reply:
        self.plans.require_room()
        admitted = self._runtime.plans.admit(message.request)
        plan = admitted.plan
        prepared = pb.Prepared(
            handle=self.plans.add(admitted),
            workspace_bytes=plan.workspace.size if plan.workspace else 0,
            facts=admitted.facts,
            extensions=plan.extensions,
        )
        for spec in plan.output_specs:
            encode(spec, prepared.outputs.add())
        return pb.Reply(prepared=prepared)

    async def _submit(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> Accepted:
        message = command.submit
        if message.HasField("request"):
            admitted = self._runtime.plans.admit(message.request)
            plan, facts = admitted.plan, admitted.facts
        else:
            plan, facts = self.plans.get(message.plan, "plan").plan, None
        if not (timeout := message.timeout_seconds) >= 0:
            raise InvalidRequest("timeout_seconds", f"must be zero or more, got {timeout}")
        require_port_count("inputs", plan.inputs, len(message.inputs))
        require_port_count("outputs", plan.outputs, len(message.outputs))
        inputs = self._bindings(message.inputs, "inputs")
        outputs = self._bindings(message.outputs, "outputs")
        require_payload(command, inline_bytes(plan.inputs, inputs))
        if reply_bytes := inline_bytes(plan.outputs, outputs):
            reserve_reply(reply_bytes)
        launched = await launch(self._runtime, self._tenant, plan, inputs, outputs, payload, gather)

        def answer() -> Answer:
            outcome, results = launched.result()
            reply = pb.Reply()
            report = reply.completed.report
            report.device, report.emulated, report.queue_seconds, report.kernel_seconds = outcome
            if facts:
                reply.completed.facts.CopyFrom(facts)
            return reply, results

        return Accepted(launched.finished, answer, launched.job)

    def _bindings(self, messages: Sequence[pb.Binding], field: str) -> list[View | None]:
        return [
            self.buffers.view(binding.view, f"{field}[{index}]", written=field == "outputs")
            if binding.HasField("view")
            else None
            for index, binding in enumerate(messages)
        ]
