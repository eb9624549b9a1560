"""The client's end of a session: sends commands in order, within its credits, and matches up the
replies."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from evrun.client.cargo import Cargo
from evrun.client.shared_memory import SharedMemory
from evrun.client.side_socket import SideSocket
from evrun.client.staging import Arena, Span, Staging
from evrun.client.stream import Stream
from evrun.errors import DeviceFault, Error, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.credits import Credits
from evrun.wire.errors import decode_error, encode_error
from evrun.wire.payload import Payload

OnSuccess = Callable[[pb.Reply], None]  # runs as the reply arrives, even if nobody waits for it


class Sent(NamedTuple):
    id: int
    reply: asyncio.Future[pb.Reply]  # an error is a reply too, so nobody has to collect it
    credited_bytes: int | None
    cargo: Cargo | None
    span: Span | None
    on_success: OnSuccess | None


def checked(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        raise decode_error(reply.error)
    return reply


class Session:
    def __init__(
        self, call: Any, welcome: pb.Welcome, address: str, side: SideSocket | None
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.address = address
        self.side = side
        self.staging = Staging(welcome.largest_command, self._free_now)
        self.mappings: dict[int, SharedMemory] = {}  # by handle; here, so that they end with us
        self.ended: Error | None = None
        self.is_lost = False  # it ended, and not by `close`
        self._credits = Credits(
            welcome.command_credits, welcome.byte_credits, welcome.largest_command
        )
        self._waiting: deque[asyncio.Event | int] = deque()  # a command's turn, or a handle to free
        self._dropped: deque[int] = deque()
        self._unanswered: dict[int, Sent] = {}
        self._ids = itertools.count(1)
        self._stream = Stream(call, address, self._deliver, self._lose)

    async def send(
        self,
        command: pb.Command,
        cargo: Cargo | None = None,
        *,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> Sent:
        """Waits for a credit and for staging, and only then copies the cargo."""
        if self._dropped:  # this command may need their memory
            self._free_dropped()
        nbytes = cargo.nbytes if cargo else 0
        to_stage = cargo.staged_bytes if cargo and self.side else 0
        ready = self._credits.allow(nbytes) and not self._waiting
        span = self.staging.take(to_stage) if ready and to_stage else None
        turn = None
        try:
            if not ready or (to_stage and not span):
                self._waiting.append(turn := asyncio.Event())
                span = await self._wait_for_turn(turn, nbytes, to_stage)
            self.require_open()
            return self._put(command, nbytes, cargo, span, fd, on_success)
        except BaseException:
            if span and not self.ended:
                self.staging.give_back(span.arena)
            raise
        finally:
            if turn:
                self._waiting.remove(turn)
                self._wake_next()

    async def ask(
        self, command: pb.Command, cargo: Cargo | None = None, *, fd: int | None = None
    ) -> pb.Reply:
        return checked(await (await self.send(command, cargo, fd=fd)).reply)

    def tell(self, command: pb.Command) -> None:
        """For commands that need no credit and no reply."""
        if not self.ended:
            self._stream.outbox.put(command)

    async def free(self, handle: int) -> None:
        """It needs no credit, and does not wait behind the commands that do."""
        self.mappings.pop(handle, None)
        if self._waiting:  # they may use the handle, so it follows them
            self._waiting.append(handle)
        elif not self.ended:  # otherwise everything is free already
            await self._put(pb.Command(free=pb.Free(handle=handle))).reply

    def free_soon(self, handle: int) -> None:
        """For finalisers, which run on any thread and at any moment."""
        self._dropped.append(handle)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._free_dropped)

    def cancel(self, sent: Sent) -> None:
        if sent.id in self._unanswered:
            self.tell(pb.Command(cancel=pb.Cancel(command=sent.id)))

    def require_open(self) -> None:
        if self.ended:
            raise decode_error(encode_error(self.ended))  # a new one, with its own traceback

    async def close(self) -> None:
        self.tell(pb.Command(close=pb.Close()))
        self._end(Unavailable("the client is closed"))
        await self._stream.wait_closed()

    def _put(
        self,
        command: pb.Command,
        credited_bytes: int | None = None,
        cargo: Cargo | None = None,
        span: Span | None = None,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> Sent:
        command.id = next(self._ids)
        payload = cargo.load(span) if cargo else []
        if fd is not None and self.side:
            self.side.send(command.id, fd)
        if credited_bytes is not None:  # only now, when nothing more can fail
            self._credits.take(credited_bytes)
        sent = Sent(command.id, self.loop.create_future(), credited_bytes, cargo, span, on_success)
        self._unanswered[sent.id] = sent
        self._stream.outbox.put(command, payload)
        return sent

    def _free_now(self, handle: int) -> None:
        self.mappings.pop(handle, None)
        self.tell(pb.Command(free=pb.Free(handle=handle)))

    def _free_dropped(self) -> None:
        while self._dropped:
            self._free_now(self._dropped.popleft())

    async def _wait_for_turn(self, turn: asyncio.Event, nbytes: int, to_stage: int) -> Span | None:
        """First come, first served: commands must leave in the order that they were given."""
        while not self.ended and not (self._waiting[0] is turn and self._credits.allow(nbytes)):
            turn.clear()
            await turn.wait()
        if self.ended or not to_stage:
            return None
        return self.staging.take(to_stage) or await self._grow_staging(to_stage)

    async def _grow_staging(self, size: int) -> Span | None:
        """None if there is no memory for it. The bytes then go inline, or are refused by name."""

        def add(reply: pb.Reply) -> None:
            assert self.side
            size, needs_sync = reply.allocated.size, reply.allocated.needs_sync
            memory = self.side.receive_memory(reply.id, size, True, needs_sync)
            self.staging.add(Arena(reply.allocated.handle, memory))

        allocate = pb.Allocate(size=self.staging.arena_size(size), staging=True)
        sent = self._put(pb.Command(allocate=allocate), credited_bytes=0, on_success=add)
        if (await asyncio.shield(sent.reply)).HasField("error"):
            self.staging.trim()
        return self.staging.take(size)

    def _wake_next(self) -> None:
        while self._waiting:
            if isinstance(first := self._waiting[0], asyncio.Event):
                first.set()
                return
            self._waiting.popleft()
            self._free_now(first)

    def _deliver(self, reply: pb.Reply, payload: Payload) -> None:
        sent = self._unanswered.pop(reply.id, None)
        if sent is None:
            return  # the session has ended
        if sent.credited_bytes is not None:
            self._credits.give_back(sent.credited_bytes)
            self._wake_next()
        is_wanted = not sent.reply.cancelled()
        if not reply.HasField("error"):
            try:
                if sent.on_success:
                    sent.on_success(reply)
                if sent.cargo and is_wanted:
                    sent.cargo.unload(sent.span, payload)
            except Error as error:
                self._disown(reply)
                reply = pb.Reply(error=encode_error(error))
        elif sent.span and isinstance(decode_error(reply.error), DeviceFault):
            sent.span.arena.is_retired = True  # the daemon may have quarantined the span
        if sent.span:
            assert sent.cargo
            sent.cargo.leave_staging()
            self.staging.give_back(sent.span.arena)
        if is_wanted:
            sent.reply.set_result(reply)
        else:
            self._disown(reply)

    def _disown(self, reply: pb.Reply) -> None:
        if handle := reply.allocated.handle or reply.prepared.handle:
            self._free_now(handle)

    def _lose(self, cause: Error) -> None:
        if not self.ended:
            self.is_lost = True
            self._stream.outbox.discard()
            self._end(cause)

    def _end(self, cause: Error) -> None:
        if self.ended:
            return
        self.ended = cause
        self._stream.outbox.close()
        for command_id in list(self._unanswered):
            self._deliver(pb.Reply(id=command_id, error=encode_error(cause)), [])
        self.staging.close()
        self.mappings.clear()
        if self.side:
            self.side.close()
        self._wake_next()
