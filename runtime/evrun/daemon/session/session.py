"""One session: carries out its commands, keeps its credits and makes one reply for each."""

import asyncio
from dataclasses import dataclass
from functools import partial

from evrun.daemon.executor.job import Job, Tenant
from evrun.daemon.memory.allocator import Account
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.commands import DeferredReply
from evrun.daemon.session.invalidations import Invalidations
from evrun.daemon.session.jobs import SessionJobs
from evrun.daemon.session.side_socket import SideChannel
from evrun.daemon.session.transfers import Transfers
from evrun.daemon.state import DaemonState
from evrun.errors import (
    DeadlineExceeded,
    DeviceFault,
    Error,
    InvalidRequest,
    ResourceExhausted,
    Unavailable,
    Unsupported,
)
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error, encode_error
from evrun.wire.session_stream import Credits, Outbox, Payload
from evrun.wire.status import SessionStatus

_BYTE_CREDITS = 64 << 20
# Refusals and frees hold no credit, so a client that never reads its replies needs another bound.
_MAX_UNREAD_FRAMES = 16384
_MAX_FAULTS = 3
# When the daemon ends a stream, its client may have results in staging that it has yet to read.
_LAST_RESULTS_SECONDS = 5
_NEEDS_NO_CREDIT = ("free", "cancel", "unmap")
_ALLOWED_WHILE_DRAINING = (*_NEEDS_NO_CREDIT, "invalidate")


@dataclass(slots=True, eq=False)
class _PendingCommand:
    """A command, from its first frame until its reply has left."""

    id: int
    message: pb.Command  # deleted once it starts, as it keeps its whole SessionRequest alive
    payload: Payload  # deleted with the message
    missing_bytes: int  # of the payload
    refusal: pb.Error | None = None  # not an exception, whose traceback would keep the frames
    credited_bytes: int | None = None  # None if it holds no credit
    job: Job | None = None
    deadline: asyncio.TimerHandle | None = None


class Session:
    """Everything that one client owns, and its commands that are in flight."""

    def __init__(self, state: DaemonState, name: str, side: SideChannel) -> None:
        limits, executor = state.limits, state.executor
        quota = limits.session_memory_bytes
        self.expelled: Error | None = None  # why the daemon is closing the session, if it is
        self._state = state
        self._side = side
        self._tenant = tenant = Tenant(name, Account(quota), on_fault=self._count_fault)
        self._buffers = SessionBuffers(
            executor.allocator, tenant.account, limits.session_buffers, side
        )
        self._jobs = SessionJobs(state, tenant, self._buffers)
        self._transfers = Transfers(executor, self._buffers)
        self._invalidations = Invalidations(executor, self._buffers)
        self._credits = Credits(limits.session_jobs, min(_BYTE_CREDITS, quota // 4), quota)
        self.outbox = Outbox[pb.Reply]()
        self._receiving: _PendingCommand | None = None
        self._unanswered: dict[_PendingCommand, None] = {}
        self._jobs_by_id: dict[int, Job] = {}
        self._faults = 0
        self._finishing = False

    def welcome(self) -> pb.Welcome:
        return pb.Welcome(
            command_credits=self._credits.commands,
            byte_credits=self._credits.nbytes,
            largest_command=self._credits.largest_command,
            side_socket=self._side.offer,
        )

    def finish(self) -> None:
        """Ends the stream once every accepted command has been answered."""
        self._finishing = True
        if not self._unanswered:
            self.outbox.close()

    def close(self) -> None:
        """Abandons the session's jobs and frees its memory, once its stream has ended."""
        self._side.close()  # first, as this tells a client inside map() that its memory has gone
        # The session is in reference cycles, so nothing large may wait for the collector.
        self._receiving = None
        self.outbox.discard()
        self._jobs.forget_bindings()
        self._abandon_jobs(None)
        we_ended_it = self._state.health.draining or self.expelled
        self._buffers.close(_LAST_RESULTS_SECONDS if we_ended_it else 0)

    def status(self) -> SessionStatus:
        return SessionStatus(
            id=self._tenant.name,
            shared_memory=self._side.connection is not None,
            buffers=len(self._buffers.handles),
            plans=len(self._jobs.plans),
            jobs_in_flight=sum(pending.job is not None for pending in self._unanswered),
            memory_bytes=self._tenant.account.used,
            device_seconds=self._tenant.device_seconds,
        )

    async def receive(self, frame: pb.Command) -> None:
        """Starts a command once its payload is whole. An error here ends the stream."""
        pending, piece = self._receiving, frame.payload
        if pending is None:
            if len(self.outbox) > _MAX_UNREAD_FRAMES:
                raise ResourceExhausted(
                    f"session_jobs: the client has left over {_MAX_UNREAD_FRAMES} replies unread"
                )
            pending = _PendingCommand(frame.id, frame, [], frame.payload_size)
            if frame.payload_size or frame.WhichOneof("kind") not in _NEEDS_NO_CREDIT:
                try:
                    self._take_credit(pending, frame.payload_size)
                except Error as error:
                    pending.refusal = encode_error(error)
        elif frame.WhichOneof("kind"):
            missing = pending.missing_bytes
            raise InvalidRequest("payload", f"a command came {missing} bytes too early")
        if len(piece) > pending.missing_bytes:
            size = pending.message.payload_size
            raise InvalidRequest("payload", f"goes past payload_size {size}")
        pending.missing_bytes -= len(piece)
        if piece and not pending.refusal:
            pending.payload.append(piece)
        self._receiving = pending if pending.missing_bytes else None
        if not pending.missing_bytes:
            await self._start(pending)

    async def _start(self, pending: _PendingCommand) -> None:
        command, payload = pending.message, pending.payload
        del pending.message, pending.payload
        try:
            reply = await self._dispatch(command, payload, pending) or pb.Reply()
        except Error as error:
            if command.HasField("submit"):
                self._state.on_refused(self._tenant, self._jobs.operation_in(command.submit), error)
            reply = pb.Reply(error=encode_error(error))
            has_credit = pending.credited_bytes is not None
            reply = self._invalidations.after_refusal(command, reply, has_credit) or reply
        if isinstance(reply, pb.Reply):
            self._send(pending, reply, [])
            return
        self._unanswered[pending] = None
        if job := reply.job:
            pending.job = self._jobs_by_id[pending.id] = job
            if command.submit.HasField("timeout_seconds"):
                seconds, loop = command.submit.timeout_seconds, asyncio.get_running_loop()
                pending.deadline = loop.call_later(seconds, self._expire, job, seconds)
        reply.work.when_retired(partial(self._answer, pending, reply))

    async def _dispatch(
        self, command: pb.Command, payload: Payload, pending: _PendingCommand
    ) -> pb.Reply | DeferredReply | None:
        """Carries out a command, or raises its refusal. None is a success with nothing to say."""
        if self.expelled:
            raise Unavailable(str(self.expelled))
        if pending.refusal:
            raise decode_error(pending.refusal)
        kind, reserve_reply = command.WhichOneof("kind"), partial(self._take_credit, pending)
        if kind not in _ALLOWED_WHILE_DRAINING:
            self._state.health.require_serving()
        match kind:
            case "submit":
                return await self._jobs.submit(command, payload, reserve_reply)
            case "prepare":
                return await self._jobs.prepare(command.prepare)
            case "cancel":
                if job := self._jobs_by_id.get(command.cancel.command):
                    self._state.executor.cancel(job)
            case "write":
                return self._transfers.write(command, payload, reserve_reply)
            case "read":
                return self._transfers.read(command.read, reserve_reply)
            case "map":
                self._jobs.forget_bindings()
                return self._transfers.map(command, reserve_reply)
            case "unmap":
                self._buffers.end_map(command.unmap.command)
            case "invalidate":
                return self._invalidations.invalidate(command.invalidate)
            case "allocate":
                return pb.Reply(allocated=await self._buffers.allocate(command))
            case "adopt":
                return pb.Reply(allocated=await self._buffers.adopt(command.id))
            case "free":
                self._jobs.forget_bindings()
                if not self._jobs.plans.pop(command.free.handle, None):
                    self._buffers.free(command.free.handle)
            case _:
                raise Unsupported("kind", "the command is empty, or only a newer evrun knows it")
        return None

    def _answer(self, pending: _PendingCommand, reply: DeferredReply) -> None:
        del self._unanswered[pending]
        self._jobs_by_id.pop(pending.id, None)
        if pending.deadline:
            pending.deadline.cancel()
        try:
            self._send(pending, *reply.make())
        except Error as error:
            self._send(pending, pb.Reply(error=encode_error(error)), [])
        if self._finishing:
            self.finish()

    def _send(self, pending: _PendingCommand, reply: pb.Reply, payload: Payload) -> None:
        reply.id = pending.id
        if reply.id:
            # While more jobs are queued than replies wait, a short delay costs nothing.
            may_linger = pending.job is not None and len(self._jobs_by_id) > len(self.outbox) + 1
            self.outbox.put(reply, payload, partial(self._return_credit, pending), may_linger)
        else:
            self._return_credit(pending)

    def _take_credit(self, pending: _PendingCommand, more_bytes: int) -> None:
        nbytes = (pending.credited_bytes or 0) + more_bytes
        credits = self._credits
        if pending.credited_bytes is not None:
            self._return_credit(pending)
        if not credits.allow(nbytes):
            raise ResourceExhausted(
                f"session_jobs: no credit for a command of {nbytes} bytes; {credits.commands_held} "
                f"of {credits.commands} commands and {credits.bytes_held} of {credits.nbytes} "
                "bytes are in flight"
            )
        credits.take(nbytes)
        pending.credited_bytes = nbytes

    def _return_credit(self, pending: _PendingCommand) -> None:
        if pending.credited_bytes is not None:
            self._credits.give_back(pending.credited_bytes)
            pending.credited_bytes = None

    def _expire(self, job: Job, seconds: float) -> None:
        late = DeadlineExceeded(f"the job did not reach the device within {seconds:g} s")
        self._state.executor.cancel(job, late)

    def _count_fault(self) -> None:
        self._faults += 1
        if self._faults == _MAX_FAULTS:
            self.expelled = DeviceFault(
                f"the firmware failed on {_MAX_FAULTS} of this session's jobs, so it was closed"
            )
            self._abandon_jobs(self.expelled)
            self.finish()

    def _abandon_jobs(self, cause: Error | None) -> None:
        # The last first, so that ending one never starts another.
        for pending in reversed(list(self._unanswered)):
            if pending.job:
                self._state.executor.abandon(pending.job, cause)
