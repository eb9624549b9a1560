"""One session: carries out its commands, keeps its credits and makes one reply for each."""

import asyncio
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from evrun.daemon.executor.job import Job, too_late
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.budget import CommandCharge
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.commands import DeferredReply
from evrun.daemon.session.invalidations import Invalidations
from evrun.daemon.session.jobs import SessionJobs
from evrun.daemon.session.receiver import SMALL_FRAME_BYTES, Incoming, Receiver
from evrun.daemon.session.side_socket import SideChannel
from evrun.daemon.session.transfers import Transfers
from evrun.daemon.state import DaemonState
from evrun.errors import (
    Cancelled,
    DeviceFault,
    Error,
    ResourceExhausted,
    Unavailable,
    Unsupported,
)
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error, encode_error, wire_text
from evrun.wire.session_stream import Credits, Outbox, Payload

_MARK_BYTES, _MARKED_SPAN_BYTES = 1536, 320
# Refusals and frees hold no credit, so a client that never reads its replies needs another bound.
_MAX_UNREAD_FRAMES = 16384
_MAX_FAULTS = 3
# When the daemon ends a stream, its client may have results in staging that it has yet to read.
_LAST_RESULTS_SECONDS = 5
_NEEDS_NO_CREDIT = ("free", "cancel", "unmap")
_ALLOWED_WHILE_DRAINING = (*_NEEDS_NO_CREDIT, "invalidate")


@dataclass(slots=True, eq=False)
class _PendingCommand:
    """A command, from its first frame until its reply has left. It is its handler's `Reserve`."""

    id: int
    charge: CommandCharge
    session_credits: Credits
    credited_bytes: int | None = None  # None if it holds no credit
    job: Job | None = None
    deadline: asyncio.TimerHandle | None = None

    def credits(self, nbytes: int) -> None:
        nbytes += self.credited_bytes or 0
        self.return_credits()
        credits = self.session_credits
        if not credits.allow(nbytes):
            raise ResourceExhausted(
                f"session_jobs: no credit for a command of {nbytes} bytes; {credits.commands_held} "
                f"of {credits.commands} commands and {credits.bytes_held} of {credits.nbytes} "
                "bytes are in flight"
            )
        credits.take(nbytes)
        self.credited_bytes = nbytes

    async def memory(self, nbytes: int) -> None:
        await self.charge.add_when_room(nbytes)

    def return_credits(self) -> None:
        if self.credited_bytes is not None:
            self.session_credits.give_back(self.credited_bytes)
            self.credited_bytes = None


class Session:
    """Everything that one client owns, and its commands that are in flight."""

    def __init__(self, state: DaemonState, tenant: Tenant, side: SideChannel) -> None:
        limits, executor = state.limits, state.executor
        self.tenant = tenant
        self.expelled: Error | None = None  # why the daemon is closing the session, if it is
        self.outbox = Outbox[pb.Reply]()
        self._state = state
        self.side = side
        self._buffers = SessionBuffers(
            executor.allocator, tenant.account, limits.session_buffers, side
        )
        self._jobs = SessionJobs(state, tenant, self._buffers)
        self._transfers = Transfers(executor, self._buffers)
        self._invalidations = Invalidations(executor, self._buffers, tenant.share)
        self._credits = Credits(
            limits.session_jobs, state.byte_credits, limits.session_memory_bytes
        )
        self._unanswered: dict[_PendingCommand, None] = {}
        self._jobs_by_id: dict[int, Job] = {}
        self._leaving: list[CommandCharge] = []  # of the replies that have left the outbox
        self._faults = 0
        self._finishing = self._is_closed = False
        tenant.on_fault = self._count_fault

    def welcome(self) -> pb.Welcome:
        return pb.Welcome(
            command_credits=self._credits.commands,
            byte_credits=self._credits.nbytes,
            largest_command=self._credits.largest_command,
            side_socket=self.side.offer,
        )

    def finish(self) -> None:
        """Ends the stream once every accepted command has been answered."""
        self._finishing = True
        if not self._unanswered:
            self.outbox.close()

    async def close(self) -> None:
        """Abandons the session's jobs and frees its memory, once its stream has ended."""
        self.side.close()  # first, as this tells a client inside map() that its memory has gone
        self._is_closed, self.tenant.on_fault = True, None
        share = self.tenant.share
        for pending in self._unanswered:  # at once, so that none starts while the others end
            if job := pending.job:
                job.fails_with = job.fails_with or Cancelled("the job's session has ended")
        self.replies_sent()
        self.outbox.discard()
        for pending in reversed(list(self._unanswered)):
            await share.turn()
            if pending.job:  # unless it has ended meanwhile
                self._state.executor.abandon(pending.job)
        await self._jobs.close()
        we_ended_it = self._state.health.draining or self.expelled
        await self._buffers.close(_LAST_RESULTS_SECONDS if we_ended_it else 0, share)

    def replies_sent(self) -> None:
        """Says that the transport has let go of all that was taken from the outbox."""
        while self._leaving:
            self._leaving.pop().release()

    def holdings(self) -> dict[str, Any]:
        """The fields of its SessionStatus that its tenant does not know."""
        return {
            "shared_memory": self.side.connection is not None,
            "buffers": len(self._buffers.handles),
            "plans": len(self._jobs.plans),
        }

    async def receive(self, receiver: Receiver) -> bool:
        """Starts each command as it arrives, until the client stops sending, or closes (True).

        An error here ends the stream.
        """
        while (size := await receiver.next_command_size(self._start_now)) is not None:
            if len(self.outbox) > _MAX_UNREAD_FRAMES:
                raise ResourceExhausted(
                    f"session_jobs: the client has left over {_MAX_UNREAD_FRAMES} replies unread"
                )
            with CommandCharge(self.tenant.account) as charge:
                incoming = Incoming(charge)
                received = await receiver.first_frame(incoming, size)
                pending = self._credit(incoming)
                if received != incoming.message.payload_size and (
                    not await receiver.rest_of_payload(incoming, received)
                ):
                    return False
                if incoming.message.HasField("close"):
                    return True
                mark = await self._start(pending, incoming)
                charge.start()
                charge.subtract(incoming.parsed_bytes)
                del incoming, pending  # they must not outlive their charge
                if mark and not mark.has_retired:
                    await _pay_for(mark, charge)
        return False

    def _start_now(self, frame: bytes) -> bool:
        """Starts a repeated Submit that need not wait and is not refused, and nothing else."""
        credits = self._credits
        if (
            len(frame) > SMALL_FRAME_BYTES
            or credits.commands_held >= credits.commands
            or self.expelled
            or self._state.health.draining
        ):
            return False
        try:
            command = pb.Command.FromString(frame)
        except DecodeError:
            return False
        charge = CommandCharge(self.tenant.account)
        if not (reply := self._jobs.repeat_now(command, charge)):
            return False
        credits.take(0)
        self._defer(_PendingCommand(command.id, charge, credits, 0), reply)
        return True

    def _credit(self, incoming: Incoming) -> _PendingCommand:
        command = incoming.message
        pending = _PendingCommand(command.id, incoming.charge, self._credits)
        if command.payload_size or command.WhichOneof("kind") not in _NEEDS_NO_CREDIT:
            try:
                pending.credits(command.payload_size)
            except Error as error:
                incoming.refuse(encode_error(error))
        return pending

    async def _start(self, pending: _PendingCommand, incoming: Incoming) -> Work[None] | None:
        """Answers the command, now or later. Returns its mark, if it invalidates any bytes."""
        command, mark = incoming.message, None
        try:
            reply = await self._dispatch(incoming, pending)
        except Error as error:
            self.tenant.count_refusal(wire_text(str(error)))
            if command.HasField("submit"):
                self._state.on_refused(self.tenant, self._jobs.operation_in(command.submit), error)
            if command.write.HasField("unmap"):  # first, since a mark spares what is mapped
                self._buffers.end_map(command.write.unmap.command)
            reply = pb.Reply(error=encode_error(error))
            mark = await self._invalidations.after_refusal(command, reply.error.message)
        pending.charge.retain()  # until the reply has left
        if not isinstance(reply, DeferredReply):
            self._send(pending, reply if isinstance(reply, pb.Reply) else pb.Reply(), [])
            return reply if isinstance(reply, Work) else mark
        self._defer(pending, reply)
        return None

    def _defer(self, pending: _PendingCommand, reply: DeferredReply) -> None:
        self._unanswered[pending] = None
        if job := reply.job:
            pending.job = self._jobs_by_id[pending.id] = job
            if (seconds := reply.timeout) is not None:
                loop = asyncio.get_running_loop()
                pending.deadline = loop.call_later(seconds, self._expire, job, seconds)
        reply.work.when_retired(partial(self._answer, pending, reply))

    async def _dispatch(
        self, incoming: Incoming, pending: _PendingCommand
    ) -> pb.Reply | DeferredReply | Work[None] | None:
        """Carries out a command, or raises its refusal. A mark or None is a plain success."""
        if self.expelled:
            raise Unavailable(str(self.expelled))
        if incoming.refusal:
            raise decode_error(incoming.refusal)
        command, payload = incoming.message, incoming.payload
        if (kind := command.WhichOneof("kind")) not in _ALLOWED_WHILE_DRAINING:
            self._state.health.require_serving()
        match kind:
            case "submit":
                return await self._jobs.submit(incoming, pending)
            case "prepare":
                return await self._jobs.prepare(command.prepare, pending.charge)
            case "cancel":
                if job := self._jobs_by_id.get(command.cancel.command):
                    self._state.executor.cancel(job)
            case "write":
                return await self._transfers.write(command, payload, pending)
            case "read":
                return await self._transfers.read(command.read, pending)
            case "map":
                self._jobs.forget_bindings()
                return await self._transfers.map(command, pending)
            case "unmap":
                self._buffers.end_map(command.unmap.command)
            case "invalidate":
                return await self._invalidations.invalidate(command.invalidate)
            case "allocate":
                return pb.Reply(allocated=await self._buffers.allocate(command))
            case "adopt":
                return pb.Reply(allocated=await self._buffers.adopt(command))
            case "free":
                self._jobs.forget_bindings()
                if not self._jobs.free(command.free.handle):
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
            error.__traceback__ = None  # the work keeps its error, which must not keep the work
            self._send(pending, pb.Reply(error=encode_error(error)), [])
        if self._finishing:
            self.finish()

    def _send(self, pending: _PendingCommand, reply: pb.Reply, payload: Payload) -> None:
        reply.id = pending.id
        outbox, channel = self.outbox, self.side.commands
        # While more jobs are queued than replies wait, a short delay costs nothing.
        may_linger = pending.job is not None and len(self._jobs_by_id) > len(outbox) + 1
        pending.job = None  # an unread reply must not keep the job's memory
        if not reply.id or (
            channel
            and not (payload or may_linger or outbox)
            and reply.ByteSize() <= SMALL_FRAME_BYTES
            and channel.send_now(reply.SerializeToString())
        ):
            pending.return_credits()
            pending.charge.release()
        else:
            outbox.put(reply, payload, partial(self._taken, pending), may_linger)

    def _taken(self, pending: _PendingCommand) -> None:
        pending.return_credits()
        if self._is_closed:
            pending.charge.release()
        else:
            self._leaving.append(pending.charge)

    def _expire(self, job: Job, seconds: float) -> None:
        self._state.executor.cancel(job, too_late(seconds))

    def _count_fault(self) -> None:
        self._faults += 1
        if self._faults == _MAX_FAULTS:
            self.expelled = DeviceFault(
                f"the firmware failed on {_MAX_FAULTS} of this session's jobs, so it was closed"
            )
            # The last first, so that ending one never starts another.
            for pending in reversed(list(self._unanswered)):
                if pending.job:
                    self._state.executor.abandon(pending.job, self.expelled)
            self.finish()


async def _pay_for(mark: Work[None], charge: CommandCharge) -> None:
    """A mark cannot be refused. If it does not fit, the next command waits until it ends."""
    try:
        reason_bytes = sys.getsizeof(str(mark.fails_with))
        charge.add(_MARK_BYTES + reason_bytes + _MARKED_SPAN_BYTES * len(mark.writes))
    except ResourceExhausted:
        ended = asyncio.Event()
        mark.when_retired(ended.set)
        await ended.wait()
    else:
        mark.when_retired(charge.retain().release)
