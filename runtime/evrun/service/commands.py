"""What each of a session's commands does."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evkernels.layouts import Strided
from evkernels.packing import unpack
from evkernels.spec import TensorSpec, require_distinct_elements
from evrun.devices.device import MAX_RELOCATIONS
from evrun.errors import Error, InvalidRequest, Unsupported
from evrun.executor.binding import checked_view, require_port_count
from evrun.executor.job import Job, Tenant
from evrun.memory.buffer import Buffer, View
from evrun.service.handles import Handles
from evrun.service.launch import inline_bytes, launch
from evrun.service.plans import Admitted
from evrun.service.runtime import Runtime
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import decode, encode
from evrun.wire.payload import Payload, gather, scatter

Answer = tuple[pb.Reply, Payload]


@dataclass(frozen=True, slots=True)
class Accepted:
    """A command under way. Once `finished`, `answer` returns its reply or raises its error."""

    finished: asyncio.Future[Any]
    answer: Callable[[], Answer]
    job: Job | None = None


class Commands:
    """Owns one session's buffers and plans."""

    def __init__(self, runtime: Runtime, tenant: Tenant) -> None:
        self._runtime = runtime
        self._executor = runtime.executor
        self._tenant = tenant
        self._buffers = Handles[Buffer]("buffer", runtime.limits.session_buffers)
        self._plans = Handles[Admitted]("plan", runtime.limits.session_plans)

    async def start(
        self, command: pb.Command, payload: Payload, reserve_reply: Callable[[int], None]
    ) -> pb.Reply | Accepted:
        """`reserve_reply` is told the size of the reply's payload, and may refuse it."""
        kind = command.WhichOneof("kind")
        if kind == "free":
            return self._free(command.free.handle)
        self._runtime.require_serving()
        match kind:
            case "submit":
                return await self._submit(command, payload, reserve_reply)
            case "write":
                return self._write(command, payload)
            case "read":
                return self._read(command.read, reserve_reply)
            case "allocate":
                return await self._allocate(command.allocate.size)
            case "prepare":
                return self._prepare(command.prepare)
        raise Unsupported("kind", "the command is empty, or only a newer evrun knows it")

    def refused(self, command: pb.Command, error: Error) -> None:
        """Commands that are already on their way must not take old bytes for this one's result."""
        reads = self._known_views([port.view for port in command.submit.inputs[:MAX_RELOCATIONS]])
        writes = self._known_views(
            [command.write.view, *(port.view for port in command.submit.outputs[:MAX_RELOCATIONS])]
        )
        # A job refused for working in place must not cost the caller its input.
        for read in reads:
            writes = [part for view in writes for part in view.without(read)]
        if writes:
            self._executor.invalidate(writes, error)

    def close(self) -> None:
        for buffer in self._buffers.items.values():
            buffer.free()
        self._buffers.items.clear()
        self._plans.items.clear()

    async def _allocate(self, size: int) -> pb.Reply:
        self._buffers.require_room()
        buffer = await self._runtime.allocator.allocate(size, self._tenant.account)
        return pb.Reply(allocated=pb.Allocated(handle=self._buffers.add(buffer)))

    def _free(self, handle: int) -> pb.Reply:
        if not self._plans.items.pop(handle, None):
            self._buffers.get(handle, "handle").free()
            del self._buffers.items[handle]
        return pb.Reply()

    def _prepare(self, message: pb.Prepare) -> pb.Reply:
        self._plans.require_room()
        admitted = self._runtime.plans.admit(message.request)
        plan = admitted.plan
        prepared = pb.Prepared(
            handle=self._plans.add(admitted),
            workspace_bytes=plan.workspace.size if plan.workspace else 0,
            facts=admitted.facts,
            extensions=plan.extensions,
        )
        for spec in plan.output_specs:
            encode(spec, prepared.outputs.add())
        return pb.Reply(prepared=prepared)

    def _write(self, command: pb.Command, payload: Payload) -> Accepted:
        view = self._view(command.write.view, "view")
        if not command.write.HasField("strided"):
            _require_payload(command, view.size)
            return _copying(
                self._executor.copy((), [view], lambda: scatter(payload, [view.cpu_bytes()]))
            )

        spec = decode(TensorSpec, command.write.strided, "strided")
        if not isinstance(spec.layout, Strided) or spec.nbytes != view.size:
            raise InvalidRequest(
                "strided", f"must be Strided and span {view.size} bytes, got {spec}"
            )
        require_distinct_elements(spec, "strided")
        _require_payload(command, math.prod(spec.shape) * spec.dtype.itemsize)
        return _copying(self._executor.copy((), [view], lambda: _write_values(view, spec, payload)))

    def _read(self, message: pb.Read, reserve_reply: Callable[[int], None]) -> Accepted:
        view = self._view(message.view, "view")
        reserve_reply(view.size)
        return _copying(self._executor.copy([view], (), lambda: gather([view.cpu_bytes()])))

    async def _submit(
        self, command: pb.Command, payload: Payload, reserve_reply: Callable[[int], None]
    ) -> Accepted:
        message = command.submit
        if message.HasField("request"):
            admitted = self._runtime.plans.admit(message.request)
            plan, facts = admitted.plan, admitted.facts
        else:
            plan, facts = self._plans.get(message.plan, "plan").plan, None
        require_port_count("inputs", plan.inputs, len(message.inputs))
        require_port_count("outputs", plan.outputs, len(message.outputs))
        inputs = self._bindings(message.inputs, "inputs")
        outputs = self._bindings(message.outputs, "outputs")
        _require_payload(command, inline_bytes(plan.inputs, inputs))
        reserve_reply(inline_bytes(plan.outputs, outputs))
        launched = await launch(self._runtime, self._tenant, plan, inputs, outputs, payload, gather)

        def answer() -> Answer:
            report, results = launched.result()
            return pb.Reply(completed=pb.Completed(report=report, facts=facts)), results

        return Accepted(launched.finished, answer, launched.job)

    def _bindings(self, messages: Sequence[pb.Binding], field: str) -> list[View | None]:
        return [
            self._view(binding.view, f"{field}[{index}]") if binding.HasField("view") else None
            for index, binding in enumerate(messages)
        ]

    def _view(self, message: pb.View, field: str) -> View:
        buffer = self._buffers.get(message.buffer, field)
        return checked_view(buffer, message.offset, message.size, field)

    def _known_views(self, messages: Sequence[pb.View]) -> list[View]:
        views = []
        for message in messages:
            with contextlib.suppress(InvalidRequest):
                views.append(self._view(message, ""))
        return views


def _require_payload(command: pb.Command, size: int) -> None:
    if command.payload_size != size:
        raise InvalidRequest("payload_size", f"must be {size}, got {command.payload_size}")


def _copying(outcome: asyncio.Future[Any]) -> Accepted:
    def answer() -> Answer:
        if isinstance(result := outcome.result(), Error):
            raise result
        return pb.Reply(), result or []

    return Accepted(outcome, answer)


def _write_values(view: View, spec: TensorSpec, payload: Payload) -> None:
    # The whole span becomes valid, so a failed job's leftovers must not survive in the holes.
    for start, end, _ in view.buffer.validity.invalid_within(view.offset, view.end):
        View(view.buffer, start, end - start).cpu_bytes().fill(0)
    values = np.empty(spec.shape, spec.dtype.numpy)
    scatter(payload, [values.reshape(-1).view(np.uint8)])
    unpack(spec, view.cpu_bytes())[...] = values
