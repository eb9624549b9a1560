"""Carries a session over the command channel, beside the silent gRPC stream that opened it."""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Callable, Sequence

from evrun.client.connection.commands import detached
from evrun.client.connection.session import Transport
from evrun.errors import Error, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import FRAME_LENGTH
from evrun.wire.session_messages import next_frames
from evrun.wire.session_stream import PIECE_BYTES, OnReply, Outbox, Payload

_READ_BYTES = 64 << 10  # each read allocates this much, and more would cost a mapping
_LENGTH_BYTES = FRAME_LENGTH.size
_STATUS_SECONDS = 2
_parse_reply = pb.Reply.FromString
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class ChannelOutbox:
    """Sends each command at once, and holds only what the socket has no room for."""

    def __init__(self, connection: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        self._connection = connection
        self._loop = loop
        self._unsent: deque[memoryview] = deque()
        self._is_discarding = False

    def put(self, frame: pb.Command, payload: Sequence[bytes] = ()) -> None:
        if not payload and len(data := frame.SerializeToString()) <= PIECE_BYTES:
            self._send(FRAME_LENGTH.pack(len(data)) + data)
            return
        cutter = Outbox[pb.Command]()
        cutter.put(frame, payload)
        parts = []
        while cutter:
            parts += next_frames(cutter, FRAME_LENGTH.pack)
        for part in filter(None, parts):
            self._send(bytes(part))

    def close(self) -> None:
        """What is held still goes. The Close command, not the socket, tells the daemon."""

    def discard(self) -> None:
        self._is_discarding = True
        if self._unsent:
            self._unsent.clear()
            self._loop.remove_writer(self._connection)

    def _send(self, data: bytes) -> None:
        if self._unsent:
            self._unsent.append(memoryview(data))
        elif (sent := self._write(data)) < len(data):
            self._unsent.append(memoryview(data)[sent:])
            self._loop.add_writer(self._connection, self._flush)

    def _flush(self) -> None:
        unsent = self._unsent
        while unsent:
            if (sent := self._write(unsent[0])) < len(unsent[0]):
                unsent[0] = unsent[0][sent:]
                return
            unsent.popleft()
        self._loop.remove_writer(self._connection)

    def _write(self, data: bytes | memoryview) -> int:
        """Returns how many of the bytes are dealt with."""
        try:
            return len(data) if self._is_discarding else self._connection.send(data, _NO_SIGPIPE)
        except BlockingIOError:
            return 0
        except OSError:
            # The reader ends the session, once it has the replies that came before this.
            self._is_discarding = True
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
            return len(data)


class ChannelTransport:
    """The end of either the channel or the stream ends the session. Whichever comes first, every
    reply on the channel is delivered, and the stream's status gives the cause."""

    def __init__(self, stream: Transport, connection: socket.socket) -> None:
        """It takes both."""
        connection.setblocking(False)
        self.address, self.welcome = stream.address, stream.welcome
        self._loop = asyncio.get_running_loop()
        self.outbox = ChannelOutbox(connection, self._loop)
        self._stream = stream
        self._connection = connection
        self.fd = connection.fileno()  # while it is open
        self.is_open = True
        self._partial = bytearray()  # the start of a frame
        self._wanted = 0  # the size of that frame, if it is known
        self._incomplete: tuple[pb.Reply, Payload, int] | None = None  # with the bytes it lacks
        self._status_timer: asyncio.TimerHandle | None = None

    def start(self, on_reply: OnReply, on_end: Callable[[Error], None]) -> None:
        self._on_reply, self._on_end = on_reply, on_end
        self._stream.outbox.close()
        self._stream.start(on_reply, self._on_stream_end)
        self.watch(True)

    def watch(self, is_on: bool) -> None:
        """While the event loop does not watch the channel, somebody else must call `read`."""
        if self.is_open and is_on:
            self._loop.add_reader(self.fd, self.read)
        elif self.is_open:
            self._loop.remove_reader(self.fd)

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._hang_up()

    def read(self) -> bool:
        """Delivers the replies that one read brings, and returns whether more may be there."""
        try:
            data = self._connection.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._await_status()
            return False
        try:
            self._deliver(data)
        except BaseException as error:  # a reply may have been dropped, and its caller would hang
            self._end(self._lost(f"a reply could not be read ({error!r})"))
            raise
        return len(data) == _READ_BYTES

    def catch_up(self) -> None:
        """Delivers every reply that has come."""
        while self.read():
            pass

    def _deliver(self, data: bytes) -> None:
        if partial := self._partial:
            partial += data
            if len(partial) < self._wanted:
                return
            data = bytes(partial)
            partial.clear()
        start, size, end = 0, len(data), 0
        while (body := start + _LENGTH_BYTES) <= size:
            if (end := body + FRAME_LENGTH.unpack_from(data, start)[0]) > size:
                break
            reply, start = _parse_reply(data[body:end]), end
            if reply.payload_size or self._incomplete:
                self._add_piece(reply)
            else:
                self._on_reply(reply, [])
        if start < size:
            partial += data[start:]
            self._wanted = end - start

    def _add_piece(self, frame: pb.Reply) -> None:
        reply, payload, missing = self._incomplete or (frame, [], frame.payload_size)
        payload.append(frame.payload)
        missing -= len(payload[-1])
        self._incomplete = (reply, payload, missing) if missing else None
        if not missing:
            self._on_reply(detached(reply), payload)

    def _await_status(self) -> None:
        if self.is_open:
            self._hang_up()
            cause = self._lost("its command channel closed")
            self._status_timer = self._loop.call_later(_STATUS_SECONDS, self._end, cause)

    def _on_stream_end(self, cause: Error) -> None:
        self.catch_up()
        self._end(cause)

    def _end(self, cause: Error) -> None:
        self._hang_up()
        self._on_end(cause)

    def _hang_up(self) -> None:
        if self._status_timer:
            self._status_timer.cancel()
        if self.is_open:
            self.watch(False)
            self.is_open = False
            self.outbox.discard()
            with self._connection, contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy

    def _lost(self, reason: str) -> Error:
        return Unavailable(f"the session with {self.address} was lost: {reason}")
