"""Dispatches one session's commands, and owns its plans."""

from evrun.daemon.executor.job import Tenant
from evrun.daemon.runtime import Runtime
from evrun.daemon.session.accepted import Accepted, ReserveReply
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.invalidations import Invalidations
from evrun.daemon.session.jobs import SessionJobs
from evrun.daemon.session.side_socket import SideChannel
from evrun.daemon.session.transfers import Transfers
from evrun.errors import Error, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import encode_error
from evrun.wire.session_stream import Payload


class Commands:
    def __init__(self, runtime: Runtime, tenant: Tenant, side: SideChannel) -> None:
        limits = runtime.limits
        self.buffers = SessionBuffers(
            runtime.allocator, tenant.account, limits.session_buffers, side
        )
        self._runtime = runtime
        self._tenant = tenant
        self._transfers = Transfers(runtime.executor, self.buffers)
        self.jobs = SessionJobs(runtime, tenant, self.buffers)
        self._invalidations = Invalidations(runtime.executor, self.buffers)

    async def start(
        self, command: pb.Command, payload: Payload, reserve_reply: ReserveReply
    ) -> pb.Reply | Accepted:
        kind = command.WhichOneof("kind")
        if kind not in ("free", "unmap", "invalidate"):
            self._runtime.require_serving()
        if kind in ("free", "map"):
            self.jobs.forget_bindings()
        match kind:
            case "submit":
                return await self.jobs.submit(command, payload, reserve_reply)
            case "write":
                return self._transfers.write(command, payload, reserve_reply)
            case "read":
                return self._transfers.read(command.read, reserve_reply)
            case "map":
                return self._transfers.map(command, reserve_reply)
            case "unmap":
                self.buffers.end_map(command.unmap.command)
                return pb.Reply()
            case "invalidate":
                return self._invalidations.requested(command.invalidate) or pb.Reply()
            case "allocate":
                return pb.Reply(allocated=await self.buffers.allocate(command))
            case "adopt":
                return pb.Reply(allocated=await self.buffers.adopt(command.id))
            case "prepare":
                return await self.jobs.prepare(command.prepare)
            case "free":
                if not self.jobs.plans.items.pop(command.free.handle, None):
                    self.buffers.free(command.free.handle)
                return pb.Reply()
        raise Unsupported("kind", "the command is empty, or only a newer evrun knows it")

    def refused(self, command: pb.Command, error: Error, has_credit: bool) -> pb.Reply | Accepted:
        if command.HasField("submit"):
            operation = self.jobs.operation_in(command.submit)
            self._runtime.journal.refused(self._tenant, operation, error)
        reply = pb.Reply(error=encode_error(error))
        return self._invalidations.refused(command, reply, has_credit) or reply
