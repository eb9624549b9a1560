"""The Submit command."""

import functools
from collections.abc import Sequence

from evkernels.graph import GraphPlan
from evrun.daemon.executor.binding import Bound, bind, require_port_count
from evrun.daemon.executor.job import Tenant
from evrun.daemon.memory.buffer import View
from evrun.daemon.runtime import Runtime
from evrun.daemon.session.accepted import Accepted, Answer, ReserveReply, require_payload
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.handles import Handles
from evrun.daemon.session.launch import Launched, inline_bytes, launch
from evrun.daemon.session.plans import Admitted
from evrun.errors import InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.v1.operations_pb2 import Facts
from evrun.wire.session_stream import Payload, gather

_MAX_BINDINGS = 256
_MAX_REMEMBERED_BYTES = 512 << 10  # of messages; the longest list of chunks fits


class Submissions:
    def __init__(
        self, runtime: Runtime, tenant: Tenant, buffers: SessionBuffers, plans: Handles[Admitted]
    ) -> None:
        self._runtime = runtime
        self._tenant = tenant
        self._buffers = buffers
        self._plans = plans
        # A pipeline sends the same few messages again and again.
        self._bindings: dict[bytes, tuple[Bound, Facts | None]] = {}
        self._remembered_bytes = 0

    def forget_bindings(self) -> None:
        """For when a handle or a span stops being usable."""
        self._bindings.clear()
        self._remembered_bytes = 0

    async def start(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> Accepted:
        message, runtime = command.submit, self._runtime
        key = message.SerializeToString()
        if not payload and (known := self._bindings.get(key)):
            return self._submit(*known)

        if message.WhichOneof("source") in ("request", "graph"):
            admitted = await runtime.plans.admit(message)
            plan, facts = admitted.plan, admitted.facts
        else:
            plan, facts = self._plans.get(message.plan, "plan").plan, None
        if not (timeout := message.timeout_seconds) >= 0:
            raise InvalidRequest("timeout_seconds", f"must be zero or more, got {timeout}")
        require_port_count("inputs", plan.inputs, len(message.inputs))
        require_port_count("outputs", plan.outputs, len(message.outputs))
        inputs = self._views(message.inputs, "inputs")
        outputs = self._views(message.outputs, "outputs")
        require_payload(command, inline_bytes(plan.inputs, inputs))
        if None in inputs or None in outputs or isinstance(plan, GraphPlan):
            reserve_reply(inline_bytes(plan.outputs, outputs))
            launched = await launch(runtime, self._tenant, plan, inputs, outputs, payload, gather)
            return _accepted(launched, facts)

        bound = bind(plan, list(filter(None, inputs)), list(filter(None, outputs)))
        room = _MAX_REMEMBERED_BYTES - self._remembered_bytes
        if len(self._bindings) >= _MAX_BINDINGS or len(key) > room:
            self.forget_bindings()
        if len(key) <= _MAX_REMEMBERED_BYTES:
            self._bindings[key] = bound, facts
            self._remembered_bytes += len(key)
        return self._submit(bound, facts)

    def _submit(self, bound: Bound, facts: Facts | None) -> Accepted:
        return _accepted(Launched(self._runtime.executor.submit(bound, self._tenant)), facts)

    def _views(self, messages: Sequence[pb.Binding], field: str) -> list[View | None]:
        return [
            self._buffers.view(binding.view, f"{field}[{index}]", written=field == "outputs")
            if binding.HasField("view")
            else None
            for index, binding in enumerate(messages)
        ]


def _accepted(launched: Launched, facts: Facts | None) -> Accepted:
    return Accepted(launched.last_step, functools.partial(_answer, launched, facts), launched.job)


def _answer(launched: Launched, facts: Facts | None) -> Answer:
    outcome, results = launched.result()
    reply = pb.Reply()
    report = reply.completed.report
    report.device, report.emulated, report.queue_seconds, report.kernel_seconds, skipped = outcome
    if skipped:
        report.skipped.extend(skipped)
    if facts:
        reply.completed.facts.CopyFrom(facts)
    return reply, results
