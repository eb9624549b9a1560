"""The life of a client's session: it opens over a transport, ends, and is replaced if lost."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

from evrun.client.connection.commands import CommandQueue, OnSuccess, PendingCommand, checked
from evrun.client.transfer.shared_memory import MappedBuffer, SharedMemory, attach
from evrun.client.transfer.transfer import Transfer
from evrun.errors import ClientClosed, Error, SessionLost, Unauthenticated, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Outbox, Payload
from evrun.wire.status import Status


class Transport(Protocol):
    """A stream to a daemon that has accepted a session. It serves that one session."""

    address: str
    welcome: pb.Welcome
    outbox: Outbox[pb.Command]

    def start(
        self, on_reply: Callable[[pb.Reply, Payload], None], on_end: Callable[[Error], None]
    ) -> None:
        """Begins to send from the outbox, and to report each whole reply and then the end."""

    async def status(self) -> Status:
        """Asks the same daemon, outside the order of the commands."""

    async def aclose(self) -> None:
        """Waits briefly for the daemon to end the stream, then closes. It may be repeated."""


class ClientSession:
    """A transport, the queue of commands that go over it, and the memory that they share."""

    def __init__(self, transport: Transport, shared: SharedMemory | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.transport = transport
        self.shared = shared
        self.queue = CommandQueue(transport.outbox, transport.welcome, shared)
        self.mapped: dict[int, MappedBuffer] = {}  # by handle; kept here to end with the session
        self.is_lost = False  # it ended, and not by `close`
        self._collected: deque[int] = deque()  # the handles of garbage-collected objects
        transport.start(self.queue.on_reply, self._on_lost)

    def post(
        self,
        command: pb.Command,
        transfer: Transfer | None = None,
        *,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> PendingCommand:
        if self._collected:  # this command may need their memory
            self._free_collected()
        return self.queue.post(command, transfer, fd, on_success)

    async def ask(
        self, command: pb.Command, transfer: Transfer | None = None, *, fd: int | None = None
    ) -> pb.Reply:
        """Posts a command and waits for its reply, which is raised if it is an error."""
        pending = self.post(command, transfer, fd=fd)
        try:
            return checked(await pending.reply)
        except asyncio.CancelledError:
            self.queue.abandon(pending)
            if not transfer:  # the next command may need the memory or handle that this one makes
                self.queue.block_until_answered(pending)
            raise

    async def free(self, handle: int) -> None:
        self.mapped.pop(handle, None)
        await self.queue.free(handle)

    def free_soon(self, handle: int) -> None:
        """For finalisers, which run on any thread and at any moment."""
        self._collected.append(handle)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._free_collected)

    async def close(self) -> None:
        """It may be repeated, which finishes a close that was cancelled."""
        if not self.queue.ended:
            self.queue.tell_now(pb.Command(close=pb.Close()))
            self._end(Unavailable("the client is closed"))
        await self.transport.aclose()

    def _free_collected(self) -> None:
        while self._collected:
            self.mapped.pop(handle := self._collected.popleft(), None)
            self.queue.free_now(handle)

    def _on_lost(self, cause: Error) -> None:
        if not self.queue.ended:
            self.is_lost = True
            self.transport.outbox.discard()
            self._end(SessionLost(str(cause)) if isinstance(cause, Unavailable) else cause)

    def _end(self, cause: Error) -> None:
        self.queue.end(cause)
        self.mapped.clear()
        if self.shared:
            self.shared.close()


async def open_session(transport: Transport, share_memory: bool) -> ClientSession:
    """It takes the transport, and closes it if it fails."""
    try:
        offer = transport.welcome.side_socket
        shared = await attach(offer, transport.address) if share_memory else None
    except BaseException:
        await transport.aclose()
        raise
    return ClientSession(transport, shared)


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

    async def session(self, deadline: float | None = None) -> ClientSession:
        """An open session. Post to it before awaiting anything else, or the order is lost.

        It raises TimeoutError if none has opened by `deadline`, in the event loop's time.
        """
        if self._callers_waiting or self.latest.queue.ended:  # nobody overtakes those who wait
            async with asyncio.timeout_at(deadline):
                return await self._reconnect()
        return self.latest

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
        """A failure is returned, because every caller may have left."""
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
