"""The client's end of the session stream. Only its reader and writer tasks touch the stream:
cancelling a task inside a gRPC read or write would cancel the whole call."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import grpc

from evrun.errors import Error, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.credits import Credits
from evrun.wire.errors import decode_error, encode_error, from_rpc_error
from evrun.wire.outbox import Outbox
from evrun.wire.payload import Payload

_CLOSE_SECONDS = 2


@dataclass(slots=True)
class Answer:
    reply: pb.Reply
    payload: Payload = field(default_factory=list)

    def checked(self) -> "Answer":
        if self.reply.HasField("error"):
            raise decode_error(self.reply.error)
        return self


@dataclass(frozen=True, slots=True)
class Sent:
    id: int
    answer: asyncio.Future[Answer]  # an error is a result too, so nobody has to collect it
    credited_bytes: int | None


class Session:
    def __init__(self, call: Any, welcome: pb.Welcome, address: str) -> None:
        self.loop = asyncio.get_running_loop()
        self._call = call
        self.address = address
        self._credits = Credits(
            welcome.command_credits, welcome.byte_credits, welcome.largest_command
        )
        self._waiting_for_credit: deque[asyncio.Event] = deque()
        self._outbox = Outbox[pb.Command]()
        self._unanswered: dict[int, Sent] = {}
        self._ids = itertools.count(1)
        self._ended: Error | None = None
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    async def send(
        self, command: pb.Command, nbytes: int = 0, payload: Callable[[], Payload] = list
    ) -> Sent:
        """Waits for a credit. `nbytes` counts both payloads; ours is made only after the wait."""
        if not self._credits.allow(nbytes) or self._waiting_for_credit:
            await self._wait_for_credit(nbytes)
        self.require_open()
        pieces = payload()
        self._credits.take(nbytes)
        return self._put(command, pieces, nbytes)

    async def ask(
        self, command: pb.Command, nbytes: int = 0, payload: Callable[[], Payload] = list
    ) -> Answer:
        return (await (await self.send(command, nbytes, payload)).answer).checked()

    async def free(self, handle: int) -> None:
        if not self._ended:  # otherwise everything is free already
            await self._put(pb.Command(free=pb.Free(handle=handle)), [], None).answer

    def free_soon(self, handle: int) -> None:
        """For finalisers, which run on any thread and at any moment."""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._tell, pb.Command(free=pb.Free(handle=handle)))

    def cancel(self, sent: Sent) -> None:
        if sent.id in self._unanswered:
            self._tell(pb.Command(cancel=pb.Cancel(command=sent.id)))

    def require_open(self) -> None:
        if self._ended:
            raise decode_error(encode_error(self._ended))  # a new one, with its own traceback

    async def close(self) -> None:
        self._tell(pb.Command(close=pb.Close()))
        self._end(Unavailable("the client is closed"))
        if not self._tasks:
            return
        try:
            # If the daemon ends the call, it has let go of our memory, and gRPC is left with no
            # event to deliver to a loop that may be about to close.
            await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
        finally:
            self._call.cancel()
            for task in self._tasks:
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # gRPC keeps the connection open for as long as anything refers to the call.
        self._tasks.clear()
        self._call = None

    def _put(self, command: pb.Command, payload: Payload, credited_bytes: int | None) -> Sent:
        command.id = next(self._ids)
        sent = Sent(command.id, self.loop.create_future(), credited_bytes)
        self._unanswered[sent.id] = sent
        self._outbox.put(command, payload)
        return sent

    def _tell(self, command: pb.Command) -> None:
        if not self._ended:
            self._outbox.put(command)

    async def _wait_for_credit(self, nbytes: int) -> None:
        """First come, first served: commands must leave in the order that they were given."""
        turn, waiting = asyncio.Event(), self._waiting_for_credit
        waiting.append(turn)
        try:
            while not self._ended and not (waiting[0] is turn and self._credits.allow(nbytes)):
                turn.clear()
                await turn.wait()
        finally:
            waiting.remove(turn)
            self._wake_next()

    def _wake_next(self) -> None:
        if self._waiting_for_credit:
            self._waiting_for_credit[0].set()

    async def _write(self) -> None:
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader says why
            while await self._outbox.wait():
                request = pb.SessionRequest()
                self._outbox.take(request.commands)
                await self._call.write(request)

    async def _read(self) -> None:
        cause: Error = Unavailable(f"the daemon at {self.address} ended the session")
        try:
            missing = 0
            while (response := await self._call.read()) is not grpc.aio.EOF:
                for frame in response.replies:
                    if not missing:
                        answer, missing = Answer(frame), frame.payload_size
                    if missing:
                        answer.payload.append(frame.payload)
                        missing -= len(answer.payload[-1])
                    if not missing:
                        self._deliver(answer)
        except grpc.aio.AioRpcError as error:
            cause = from_rpc_error(error, f"the session with {self.address} was lost")
        finally:
            self._end(cause)

    def _deliver(self, answer: Answer) -> None:
        sent = self._unanswered.pop(answer.reply.id, None)
        if sent is None:
            return  # the session has ended
        if sent.credited_bytes is not None:
            self._credits.give_back(sent.credited_bytes)
            self._wake_next()
        if not sent.answer.cancelled():
            sent.answer.set_result(answer)
        elif orphan := answer.reply.allocated.handle or answer.reply.prepared.handle:
            self.free_soon(orphan)

    def _end(self, cause: Error) -> None:
        if self._ended:
            return
        self._ended = cause
        self._outbox.close()
        for command_id in list(self._unanswered):
            self._deliver(Answer(pb.Reply(id=command_id, error=encode_error(cause))))
        self._wake_next()
