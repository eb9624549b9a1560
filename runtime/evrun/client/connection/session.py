"""The client's end of a session: sends commands in order, within its credits, and matches up the
replies.

Only the session moves a command along, never the task that gave it. So a task may be cancelled at
any moment, and `abandon` undoes whatever its command has come to.
"""

import asyncio
import contextlib
import itertools
from collections import deque
from typing import Any

from evrun.client.connection.call import CANCELLED, Call, OnSuccess, checked, reason_for
from evrun.client.connection.side_socket import SideSocket
from evrun.client.connection.stream import Stream
from evrun.client.transfer.cargo import Cargo
from evrun.client.transfer.shared_memory import SharedMemory
from evrun.client.transfer.staging import Arena, Staging
from evrun.errors import DeviceFault, Error, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error, encode_error
from evrun.wire.session_stream import Credits, Payload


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
        self._line: deque[Call | pb.Command] = deque()  # a bare command needs no credit
        self._holdups: set[int] = set()  # the line waits for the replies to these commands
        self._dropped: deque[int] = deque()
        self._unanswered: dict[int, Call] = {}
        self._ids = itertools.count(1)
        self._stream = Stream(call, address, self._deliver, self._lose)

    def post(
        self,
        command: pb.Command,
        cargo: Cargo | None = None,
        *,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> Call:
        """The command goes, and its cargo is copied, once it has a credit and staging and every
        earlier one has gone. If it cannot go, its reply says why."""
        if self._dropped:  # this command may need their memory
            self._free_dropped()
        call = self._new_call(command, cargo, fd, on_success)
        self._line.append(call)
        self._advance()
        return call

    async def ask(
        self, command: pb.Command, cargo: Cargo | None = None, *, fd: int | None = None
    ) -> pb.Reply:
        call = self.post(command, cargo, fd=fd)
        try:
            return checked(await call.reply)
        except asyncio.CancelledError:
            self.abandon(call)
            # The next command may need the memory or the handle that this one is making.
            if not cargo and call.id in self._unanswered:
                self._holdups.add(call.id)
            raise

    def tell(self, command: pb.Command) -> None:
        """For a command that needs no credit and no reply. It follows those that wait."""
        self._line.append(command)
        self._advance()

    def abandon(self, call: Call, reason: str = CANCELLED) -> None:
        """For a call whose outcome nobody will take. It may be repeated."""
        call.reply.cancel()
        if call.command is not None:
            call.withdraw(reason)
            self._advance()
        elif call.id in self._unanswered:  # its reply is disowned as it arrives
            self._put_bare(pb.Command(cancel=pb.Cancel(command=call.id)))
        elif not call.reply.cancelled() and not call.reply.exception():
            self._disown(call.reply.result())

    async def free(self, handle: int) -> None:
        """It needs no credit, and does not wait behind the commands that do."""
        self.mappings.pop(handle, None)
        command = pb.Command(free=pb.Free(handle=handle))
        # Those in line may use the handle, and the daemon bounds the replies that it owes.
        if self.ended or self._line or len(self._unanswered) >= self._credits.commands:
            self.tell(command)
        else:
            call = self._new_call(command)
            self._put(call, command, None)
            await call.reply

    def free_soon(self, handle: int) -> None:
        """For finalisers, which run on any thread and at any moment."""
        self._dropped.append(handle)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._free_dropped)

    def require_open(self) -> None:
        if self.ended:
            raise decode_error(encode_error(self.ended))  # a new one, with its own traceback

    async def close(self) -> None:
        self._put_bare(pb.Command(close=pb.Close()))
        self._end(Unavailable("the client is closed"))
        await self._stream.wait_closed()

    def _new_call(
        self,
        command: pb.Command,
        cargo: Cargo | None = None,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> Call:
        command.id = next(self._ids)
        return Call(command, self.loop.create_future(), cargo, fd, on_success)

    def _advance(self) -> None:
        line = self._line
        while line:
            if not isinstance(first := line[0], Call):
                self._put_bare(first)
            elif first.command is not None:
                if first.is_cancelled:
                    first.withdraw(CANCELLED)
                    continue
                try:
                    if not self._try_to_send(first, first.command):
                        return
                except BaseException as error:  # its own caller's, whoever moves the line
                    self._refuse(first, error)
                    continue
            elif first.stand_in:
                line[0] = self._new_call(first.stand_in)
                continue
            line.popleft()

    def _try_to_send(self, call: Call, command: pb.Command) -> bool:
        self.require_open()
        cargo = call.cargo
        nbytes = cargo.nbytes if cargo else 0
        if self._holdups or not self._credits.allow(nbytes):
            return False
        if cargo and cargo.staged_bytes and self.side:
            call.span = self.staging.take(cargo.staged_bytes)
            if not call.span and call.may_grow_staging:
                call.may_grow_staging = False  # failing that, its bytes go inline
                self._grow_staging(cargo.staged_bytes)
                return False
        self._put(call, command, nbytes)
        return True

    def _refuse(self, call: Call, error: BaseException) -> None:
        if call.span:
            self._leave_staging(call)
        call.withdraw(reason_for(error))
        if call.reply.done():
            return
        if isinstance(error, Error):
            call.reply.set_result(pb.Reply(error=encode_error(error)))
        else:
            call.reply.set_exception(error)

    def _put(self, call: Call, command: pb.Command, credited_bytes: int | None) -> None:
        payload = call.cargo.load(call.span) if call.cargo else []
        if call.fd is not None and self.side:
            self.side.send(call.id, call.fd)
        self._stream.outbox.put(command, payload)
        if credited_bytes is not None:  # only now, when nothing more can fail
            self._credits.take(credited_bytes)
        call.credited_bytes, call.is_sent = credited_bytes, True
        call.leave_line()
        self._unanswered[call.id] = call

    def _put_bare(self, command: pb.Command) -> None:
        if not self.ended:
            self._stream.outbox.put(command)

    def _free_now(self, handle: int) -> None:
        self.mappings.pop(handle, None)
        self._put_bare(pb.Command(free=pb.Free(handle=handle)))

    def _free_dropped(self) -> None:
        while self._dropped:
            self._free_now(self._dropped.popleft())

    def _grow_staging(self, size: int) -> None:
        wanted_by = self._line[0]

        def add(reply: pb.Reply) -> None:
            assert self.side
            allocated = reply.allocated
            memory = self.side.receive_memory(reply.id, allocated.size, True, allocated.needs_sync)
            self.staging.add(arena := Arena(allocated.handle, memory))
            if not self._line or self._line[0] is not wanted_by:
                self.staging.drop_if_surplus(arena)

        command = pb.Command(allocate=pb.Allocate(size=self.staging.arena_size(size), staging=True))
        growth = self._new_call(command, on_success=add)
        self._put(growth, command, 0)
        self._holdups.add(growth.id)

    def _leave_staging(self, call: Call) -> None:
        assert call.cargo
        assert call.span
        call.cargo.leave_staging()
        self.staging.give_back(call.span.arena)
        call.span = None

    def _deliver(self, reply: pb.Reply, payload: Payload) -> None:
        call = self._unanswered.pop(reply.id, None)
        if call is None:
            return  # the session has ended
        if call.credited_bytes is not None:
            self._credits.give_back(call.credited_bytes)
        is_wanted = not call.reply.cancelled()
        if not reply.HasField("error"):
            try:
                if call.on_success:
                    call.on_success(reply)
                if call.cargo and is_wanted:
                    call.cargo.unload(call.span, payload)
            except Error as error:
                self._disown(reply)
                reply = pb.Reply(error=encode_error(error))
        elif call.span and isinstance(decode_error(reply.error), DeviceFault):
            call.span.arena.is_retired = True  # the daemon may have quarantined the span
        if call.span:
            self._leave_staging(call)
        if is_wanted:
            call.reply.set_result(reply)
        else:
            self._disown(reply)
        if call.id in self._holdups:
            self._holdups.remove(call.id)
            if reply.HasField("error"):  # idle staging may be what is in the way
                self.staging.trim()
        if self._line:
            self._advance()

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
        self._advance()
        self.staging.close()
        self.mappings.clear()
        if self.side:
            self.side.close()
