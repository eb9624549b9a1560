"""One session's stream: reassembles commands, keeps its credits and sends one reply for each."""

import asyncio
import functools
from dataclasses import dataclass, field

from evrun.daemon.executor.job import Job, Tenant
from evrun.daemon.memory.allocator import Account
from evrun.daemon.runtime import Runtime
from evrun.daemon.session.accepted import Accepted
from evrun.daemon.session.commands import Commands
from evrun.daemon.session.side_socket import SideChannel
from evrun.errors import (
    DeadlineExceeded,
    DeviceFault,
    Error,
    InvalidRequest,
    ResourceExhausted,
    Unavailable,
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


@dataclass(slots=True, eq=False)
class _Arrival:
    """A command whose payload may still be coming. It keeps its whole message alive."""

    command: pb.Command
    ticket: "_Ticket"
    missing: int
    payload: Payload = field(default_factory=list)
    refusal: pb.Error | None = None


@dataclass(slots=True, eq=False)
class _Ticket:
    """What is kept of a command until its reply has left."""

    id: int
    credited_bytes: int | None = None  # None: it holds no credit
    job: Job | None = None
    deadline: asyncio.TimerHandle | None = None


class Session:
    def __init__(self, runtime: Runtime, name: str, side: SideChannel) -> None:
        limits = runtime.limits
        self.outbox = Outbox[pb.Reply]()
        self.expelled: Error | None = None
        self._runtime = runtime
        self._side = side
        self._tenant = Tenant(name, Account(limits.session_memory_bytes), on_fault=self._fault)
        self._commands = Commands(runtime, self._tenant, side)
        quota = limits.session_memory_bytes
        self._credits = Credits(limits.session_jobs, min(_BYTE_CREDITS, quota // 4), quota)
        self._receiving: _Arrival | None = None
        self._accepted: dict[_Ticket, None] = {}
        self._jobs: dict[int, Job] = {}
        self._faults = 0
        self._finishing = False

    def welcome(self) -> pb.Welcome:
        credits = self._credits
        return pb.Welcome(
            command_credits=credits.commands,
            byte_credits=credits.nbytes,
            largest_command=credits.largest_command,
            side_socket=self._side.offer,
        )

    def status(self) -> SessionStatus:
        return SessionStatus(
            id=self._tenant.name,
            shared_memory=self._side.is_attached,
            buffers=len(self._commands.buffers),
            plans=len(self._commands.jobs.plans.items),
            jobs_in_flight=sum(ticket.job is not None for ticket in self._accepted),
            memory_bytes=self._tenant.account.used,
            device_seconds=self._tenant.device_seconds,
        )

    async def receive(self, frame: pb.Command) -> None:
        """Raises only when the stream cannot go on."""
        arrival, piece = self._receiving, frame.payload
        if arrival is None:
            arrival = self._open(frame)
        elif frame.WhichOneof("kind"):
            raise InvalidRequest("payload", f"a command came {arrival.missing} bytes too early")
        if len(piece) > arrival.missing:
            raise InvalidRequest(
                "payload", f"goes past payload_size {arrival.command.payload_size}"
            )
        arrival.missing -= len(piece)
        if piece and not arrival.refusal:
            arrival.payload.append(piece)
        self._receiving = arrival if arrival.missing else None
        if not arrival.missing:
            await self._start(arrival)

    def finish(self) -> None:
        """Ends the stream once every accepted command has been answered."""
        self._finishing = True
        if not self._accepted:
            self.outbox.close()

    def close(self) -> None:
        self._side.close()  # first: a client inside map() learns by it that its memory has gone
        # The session is in reference cycles, so nothing large may wait for the collector.
        self._receiving = None
        self.outbox.discard()
        self._cancel_all(None)
        we_ended_it = self._runtime.draining or self.expelled
        self._commands.buffers.close(_LAST_RESULTS_SECONDS if we_ended_it else 0)

    def _fault(self) -> None:
        self._faults += 1
        if self._faults == _MAX_FAULTS:
            self.expelled = DeviceFault(
                f"the firmware failed on {_MAX_FAULTS} of this session's jobs, so it was closed"
            )
            self._cancel_all(self.expelled)
            self.finish()

    def _cancel_all(self, cause: Error | None) -> None:
        # The last first, so that ending one never starts another.
        for ticket in reversed(list(self._accepted)):
            if ticket.job:
                self._runtime.executor.abandon(ticket.job, cause)

    def _open(self, command: pb.Command) -> _Arrival:
        if len(self.outbox) > _MAX_UNREAD_FRAMES:
            raise ResourceExhausted(
                f"session_jobs: the client has left over {_MAX_UNREAD_FRAMES} replies unread"
            )
        arrival = _Arrival(command, _Ticket(command.id), command.payload_size)
        if command.payload_size or command.WhichOneof("kind") not in _NEEDS_NO_CREDIT:
            try:
                self._charge(arrival.ticket, command.payload_size)
            except Error as error:
                arrival.refusal = encode_error(error)  # an exception would hold our frames
        return arrival

    def _charge(self, ticket: _Ticket, more_bytes: int) -> None:
        nbytes = (ticket.credited_bytes or 0) + more_bytes
        credits = self._credits
        if ticket.credited_bytes is not None:
            self._release(ticket)
        if not credits.allow(nbytes):
            raise ResourceExhausted(
                f"session_jobs: no credit for a command of {nbytes} bytes; {credits.commands_held} "
                f"of {credits.commands} commands and {credits.bytes_held} of {credits.nbytes} "
                "bytes are in flight"
            )
        credits.take(nbytes)
        ticket.credited_bytes = nbytes

    def _release(self, ticket: _Ticket) -> None:
        if ticket.credited_bytes is not None:
            self._credits.give_back(ticket.credited_bytes)
            ticket.credited_bytes = None

    async def _start(self, arrival: _Arrival) -> None:
        command, ticket, payload = arrival.command, arrival.ticket, arrival.payload
        try:
            if self.expelled:
                raise Unavailable(str(self.expelled))
            if arrival.refusal:
                raise decode_error(arrival.refusal)
            if command.HasField("cancel"):
                started: pb.Reply | Accepted = self._cancel(command.cancel.command)
            else:
                reserve_reply = functools.partial(self._charge, ticket)
                started = await self._commands.start(command, payload, reserve_reply)
        except Error as error:
            started = self._commands.refused(command, error, ticket.credited_bytes is not None)
        if isinstance(started, pb.Reply):
            self._reply(ticket, started, [])
            return
        accepted = started
        self._accepted[ticket] = None
        if accepted.job:
            ticket.job = self._jobs[command.id] = accepted.job
            if command.submit.HasField("timeout_seconds"):
                seconds, loop = command.submit.timeout_seconds, asyncio.get_running_loop()
                ticket.deadline = loop.call_later(seconds, self._expire, accepted.job, seconds)
        accepted.last_step.when_retired(lambda: self._answer(ticket, accepted))

    def _cancel(self, command_id: int) -> pb.Reply:
        if job := self._jobs.get(command_id):
            self._runtime.executor.cancel(job)
        return pb.Reply()

    def _expire(self, job: Job, seconds: float) -> None:
        late = DeadlineExceeded(f"the job did not reach the device within {seconds:g} s")
        self._runtime.executor.cancel(job, late)

    def _answer(self, ticket: _Ticket, accepted: Accepted) -> None:
        del self._accepted[ticket]
        self._jobs.pop(ticket.id, None)
        if ticket.deadline:
            ticket.deadline.cancel()
        try:
            self._reply(ticket, *accepted.answer())
        except Error as error:
            self._reply(ticket, pb.Reply(error=encode_error(error)), [])
        if self._finishing:
            self.finish()

    def _reply(self, ticket: _Ticket, reply: pb.Reply, payload: Payload) -> None:
        reply.id = ticket.id
        if reply.id:
            # While more jobs are queued than replies wait, a short delay costs nothing.
            may_linger = ticket.job is not None and len(self._jobs) > len(self.outbox) + 1
            self.outbox.put(reply, payload, lambda: self._release(ticket), may_linger)
        else:
            self._release(ticket)
