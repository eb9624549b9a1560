"""Dispatches one session's commands, and owns its plans."""

from evkernels.graph import lent_bytes
from evkernels.ports import MAX_INPUTS
from evrun.errors import Error, ResourceExhausted, Unsupported
from evrun.executor.job import Tenant
from evrun.executor.timeline import Work
from evrun.memory.buffer import View, subtract
from evrun.service.accepted import Accepted, ReserveReply
from evrun.service.buffers import SessionBuffers
from evrun.service.handles import Handles
from evrun.service.plans import Admitted, operation_in
from evrun.service.runtime import Runtime
from evrun.service.side_socket import SideChannel
from evrun.service.submissions import Submissions
from evrun.service.transfers import Transfers
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode
from evrun.wire.payload import Payload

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
        self._submissions = Submissions(runtime, tenant, self.buffers, self.plans)
        self._pending_refusals: set[Work[None]] = set()

    async def start(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> pb.Reply | Accepted:
        kind = command.WhichOneof("kind")
        if kind not in ("free", "unmap"):
            self._runtime.require_serving()
        if kind in ("free", "map"):
            self._submissions.forget_bindings()
        match kind:
            case "submit":
                return await self._submissions.start(command, payload, reserve_reply)
            case "write":
                return self._transfers.write(command, payload, reserve_reply)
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
                return await self._prepare(command.prepare)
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
            operation = admitted.plan.operation if admitted else operation_in(message)
            self._runtime.journal.refused(self._tenant, operation, error)
        reads = buffers.known_spans(port.view for port in message.inputs[:MAX_INPUTS])
        targets = [port.view for port in message.outputs[:MAX_INPUTS]]  # a graph has many
        if not command.write.HasField("strided"):  # the holes of one may be another tensor
            targets.append(command.write.view)
        writes = [view for view in buffers.known_spans(targets) if view.buffer.block.writable]
        # A refusal must not cost the caller its input, or what it is writing in a map.
        maps = [kept for buffer in {v.buffer for v in writes} for kept in buffers.mapped_in(buffer)]
        if lost := subtract(writes, [*reads, *maps]):
            self._invalidate(lost, Error(str(error)))  # a copy, without the command's frames

    def _invalidate(self, views: list[View], error: Error) -> None:
        # A refusal holds no credit, yet its mark waits for the work before it.
        if len(self._pending_refusals) >= _MAX_PENDING_REFUSALS:
            raise ResourceExhausted(
                f"session_jobs: over {_MAX_PENDING_REFUSALS} refused commands wait behind others"
            )
        marked = self._runtime.executor.invalidate(views, error)
        self._pending_refusals.add(marked)
        marked.when_retired(lambda: self._pending_refusals.remove(marked))

    async def _prepare(self, message: pb.Prepare) -> pb.Reply:
        self.plans.require_room()
        admitted = await self._runtime.plans.admit(message)
        plan = admitted.plan
        prepared = pb.Prepared(
            handle=self.plans.add(admitted),
            workspace_bytes=lent_bytes(plan),
            facts=admitted.facts,
            extensions=plan.extensions,
        )
        for spec in plan.output_specs:
            encode(spec, prepared.outputs.add())
        return pb.Reply(prepared=prepared)
