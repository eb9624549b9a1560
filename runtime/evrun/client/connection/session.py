"""The life of a client's session: it opens over a transport, ends, and is replaced if lost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol

from evrun.client.connection.commands import CommandOutbox, CommandQueue, Deadline
from evrun.client.transfer.shared_memory import SharedMemory
from evrun.errors import ClientClosed, Error, SessionLost, Unauthenticated, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import OnReply
from evrun.wire.status import Status


class Duplex(Protocol):
    """A call with a stream each way."""

    async def write(self, message: bytes) -> bool:
        """False if the call has ended. `read` then says why."""

    async def read(self) -> bytes | None:
        """None if the daemon has ended the call with no error."""

    async def first(self) -> bytes:
        """Like `read`, for a message that must come."""


class Calls(Protocol):
    """Calls to the session's daemon, outside the session. Their messages are serialised."""

    async def ask(self, method: str, request: bytes) -> bytes: ...

    def open(self, method: str) -> AbstractContextManager[Duplex]: ...


class Transport(Protocol):
    """Carries the commands and replies of one session, which a daemon has accepted."""

    address: str
    welcome: pb.Welcome

    @property
    def outbox(self) -> CommandOutbox: ...

    def start(self, on_reply: OnReply, on_end: Callable[[Error], None]) -> None:
        """Begins to send from the outbox, and to report each whole reply and then the end."""

    async def aclose(self) -> None:
        """Waits briefly for the daemon to end the stream, then closes. It may be repeated."""


class Stream(Transport, Protocol):
    """The transport that opened a session. Its connection also carries calls outside that."""

    @property
    def calls(self) -> Calls: ...

    async def status(self) -> Status:
        """Asks the same daemon, outside the order of the commands."""


class ClientSession:
    """A transport, the queue of commands that go over it, and the memory that they share."""

    def __init__(
        self, transport: Transport, shared: SharedMemory | None, stream: Stream | None
    ) -> None:
        self.transport = transport
        self.stream = stream  # None in a pipeline process, which is handed its session
        self.shared = shared
        self.queue = CommandQueue(transport.outbox, transport.welcome, shared)
        self.is_lost = False  # it ended, and not by `close`
        transport.start(self.queue.on_reply, self._on_lost)

    async def close(self) -> None:
        """It may be repeated, which finishes a close that was cancelled."""
        if not self.queue.ended:
            self.queue.tell_now(pb.Command(close=pb.Close()))
            self._end(Unavailable("the client is closed"))
        await self.transport.aclose()

    def _on_lost(self, cause: Error) -> None:
        if not self.queue.ended:
            self.is_lost = True
            self.transport.outbox.discard()
            self._end(SessionLost(str(cause)) if isinstance(cause, Unavailable) else cause)

    def _end(self, cause: Error) -> None:
        self.queue.end(cause)
        if self.shared:
            self.shared.close()


class Reconnector:
    """Lets a client outlive its session: the first call after a loss opens another."""

    def __init__(
        self, first: ClientSession, open_next: Callable[[], Awaitable[ClientSession]]
    ) -> None:
        self.latest = first
        self._open_next = open_next
        self._attempt: asyncio.Task[ClientSession | Error] | None = None
        self._turns = asyncio.Lock()  # wakes the callers in the order in which they came
        self._callers_waiting = 0
        self._is_closed = False

    def session_now(self) -> ClientSession | None:
        """The open session, unless a caller has to wait. Nobody may overtake those who do."""
        return None if self.latest.queue.ended or self._callers_waiting else self.latest

    async def session(self, deadline: Deadline | None = None) -> ClientSession:
        """Returns an open session. Post to it before awaiting anything else, to keep the order."""
        if session := self.session_now():
            return session
        if deadline is None:
            return await self._reconnect()
        try:
            async with asyncio.timeout(deadline.seconds_left):
                return await self._reconnect()
        except TimeoutError:
            raise deadline.error(is_sent=False) from None

    async def stream(self) -> Stream:
        """That of an open session."""
        if not (stream := (await self.session()).stream):
            raise Unavailable("this client has only a session, and cannot make calls outside it")
        return stream

    async def close(self) -> None:
        self._is_closed = True
        attempt, self._attempt = self._attempt, None
        try:
            if attempt and attempt.cancel():
                await asyncio.wait([attempt])
        finally:
            await self.latest.close()

    async def _reconnect(self) -> ClientSession:
        """Shares the attempt that is under way, or starts one."""
        self._require_not_closed()
        if not self._attempt or (self._attempt.done() and self.latest.queue.ended):
            self._attempt = asyncio.create_task(self._replace_session())
        attempt = self._attempt
        self._callers_waiting += 1
        try:
            async with self._turns:
                if not attempt.done():
                    await asyncio.wait([attempt])  # a cancelled caller leaves it running
        finally:
            self._callers_waiting -= 1
        self._require_not_closed()
        outcome = attempt.result()
        if isinstance(outcome, Error):
            raise _fresh_refusal(outcome)
        outcome.queue.require_open()
        return outcome

    async def _replace_session(self) -> ClientSession | Error:
        """Returns a failure instead of raising it, because no caller may be left to catch it."""
        await self.latest.close()
        try:
            self.latest = await self._open_next()
        except Error as error:
            return _fresh_refusal(error)
        return self.latest

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise ClientClosed("the client is closed")


def _fresh_refusal(error: Error) -> Error:
    """A new error, whose traceback keeps nothing of the attempt or of another caller alive."""
    kind = type(error) if isinstance(error, ClientClosed | Unauthenticated) else Unavailable
    return kind(str(error))
