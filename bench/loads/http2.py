"""gRPC calls on bare HTTP/2, as no gRPC library lets a caller stall where it likes."""

import asyncio
import contextlib
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast
from urllib.parse import unquote

from google.rpc import code_pb2
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes

WIDE_WINDOW, NARROW_WINDOW = 1 << 30, 65535

PREFIX = struct.Struct(">?I")
_LARGEST_FRAME = 1 << 20

Headers = Iterable[tuple[str, str]]


def framed(message: bytes, is_compressed: bool = False) -> bytes:
    return PREFIX.pack(is_compressed, len(message)) + message


class Ending(NamedTuple):
    code: int
    message: str


class Connection(asyncio.Protocol):
    def __init__(self, window: int) -> None:
        """`window` is how much the daemon may send on a call before we acknowledge any."""
        self.h2 = H2Connection(H2Configuration(header_encoding="utf-8"))
        self.window = window
        self.ending: Ending | None = None
        self.calls: dict[int, Call] = {}
        self.pings_answered = 0
        self.may_write = True
        self._has_settings = False
        self._changed = asyncio.Event()

    @classmethod
    async def open(cls, address: str, window: int, own_host: str) -> "Connection":
        """`own_host` is our end's address, on TCP."""
        loop, self = asyncio.get_running_loop(), cls(window)
        if address.startswith("unix:"):
            await loop.create_unix_connection(lambda: self, address.removeprefix("unix:"))
        else:
            host, _, port = address.rpartition(":")
            await loop.create_connection(lambda: self, host, int(port), local_addr=(own_host, 0))
        return self

    async def greeted(self) -> None:
        """Waits for the daemon's settings, or for it to hang up."""
        while not (self._has_settings or self.ending):
            await self.change()

    async def call(self, method: str, metadata: Headers = (), keeps: bool = True) -> "Call":
        """Unless it `keeps` them, the responses are only counted."""
        await self.greeted()
        while not self.ending and len(self.calls) >= self.h2.remote_settings.max_concurrent_streams:
            await self.change()
        call = Call(self, self.h2.get_next_available_stream_id(), keeps)
        if self.ending:
            call.end(self.ending)
            return call
        self.calls[call.id] = call
        headers = [(":method", "POST"), (":scheme", "http"), (":path", method)]
        headers += [(":authority", "localhost"), ("content-type", "application/grpc")]
        self.h2.send_headers(call.id, [*headers, ("te", "trailers"), *metadata])
        self.flush()
        return call

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Reads nothing from the socket, like a process that is stopped."""
        self._transport.pause_reading()
        yield
        self._transport.resume_reading()

    async def change(self) -> None:
        """Waits until something may be possible that was not."""
        self._changed.clear()
        await self._changed.wait()

    def flush(self) -> None:
        if (data := self.h2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.h2.initiate_connection()
        self.h2.update_settings(
            {
                SettingCodes.INITIAL_WINDOW_SIZE: self.window,
                SettingCodes.MAX_FRAME_SIZE: _LARGEST_FRAME,
            }
        )
        self.h2.max_inbound_frame_size = _LARGEST_FRAME  # a frame may come with the acknowledgement
        self.h2.increment_flow_control_window(WIDE_WINDOW)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(Ending(code_pb2.UNAVAILABLE, "the daemon hung up"))

    def pause_writing(self) -> None:
        self.may_write = False

    def resume_writing(self) -> None:
        self.may_write = True
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self.h2.receive_data(data):
                self._handle(event)
        except ProtocolError as error:  # which is also what any frame after a GOAWAY gives
            self._end(Ending(code_pb2.INTERNAL, f"HTTP/2: {error!r}"))
        if not self.ending and self.h2.inbound_flow_control_window < WIDE_WINDOW // 2:
            self.h2.increment_flow_control_window(WIDE_WINDOW // 2)
        self.flush()

    def _handle(self, event: events.Event) -> None:
        call = self.calls.get(getattr(event, "stream_id", 0))
        match event:
            case events.DataReceived() if call:
                call.receive(event.data)
                return
            case events.ResponseReceived() | events.TrailersReceived() if call:
                headers = cast("dict[str, str]", dict(event.headers))
                if status := headers.get("grpc-status"):
                    call.end(Ending(int(status), unquote(headers.get("grpc-message", ""))))
            case events.StreamReset() if call:
                call.end(Ending(code_pb2.UNAVAILABLE, f"reset with {event.error_code!r}"))
            case events.RemoteSettingsChanged():
                self._has_settings = True
            case events.PingAckReceived():
                self.pings_answered += 1
            case events.ConnectionTerminated():
                reason = (event.additional_data or b"").decode(errors="replace")
                self._end(Ending(code_pb2.UNAVAILABLE, reason))
        self._changed.set()

    def _end(self, ending: Ending) -> None:
        self.ending = self.ending or ending
        for call in list(self.calls.values()):
            call.end(self.ending)
        self._changed.set()


class Call:
    def __init__(self, connection: Connection, stream_id: int, keeps: bool) -> None:
        self.connection = connection
        self.id = stream_id
        self.ending: Ending | None = None
        self.received_bytes = 0
        self._keeps = keeps
        self._partial = bytearray()
        self._messages = deque[bytes]()
        self._unacknowledged = 0
        self._is_withholding = False
        self._arrived = asyncio.Event()

    async def send(self, data: bytes | memoryview, is_last: bool = False) -> None:
        """Sends part of the body, as flow control allows. It gives up if the call ends."""
        connection, h2, rest = self.connection, self.connection.h2, memoryview(data)
        while not self.ending:
            room = min(h2.local_flow_control_window(self.id), h2.max_outbound_frame_size)
            if rest and (room <= 0 or not connection.may_write):
                await connection.change()
                continue
            piece, rest = rest[:room], rest[room:]
            h2.send_data(self.id, bytes(piece), end_stream=is_last and not rest)
            connection.flush()
            if not rest:
                return

    async def read(self) -> bytes | None:
        """The next response, or None once the call has ended."""
        while not (self._messages or self.ending):
            self._arrived.clear()
            await self._arrived.wait()
        return self._messages.popleft() if self._messages else None

    async def ended(self) -> Ending:
        while await self.read() is not None:
            pass
        assert self.ending
        return self.ending

    @contextlib.contextmanager
    def withholding(self) -> Iterator[None]:
        """Acknowledges nothing, like a program that does not read from its gRPC library."""
        self._is_withholding = True
        yield
        self._is_withholding = False
        self._acknowledge()
        self.connection.flush()

    def receive(self, data: bytes) -> None:
        self.received_bytes += len(data)
        self._unacknowledged += len(data)
        self._acknowledge()
        if not self._keeps:
            return
        partial = self._partial
        partial += data
        while len(partial) >= PREFIX.size:
            if len(partial) < (end := PREFIX.size + PREFIX.unpack_from(partial)[1]):
                break
            self._messages.append(bytes(partial[PREFIX.size : end]))
            del partial[:end]
            self._arrived.set()

    def end(self, ending: Ending) -> None:
        """Resets the stream too, unless both sides have finished with it."""
        self.ending = self.ending or ending
        self._arrived.set()
        if self.connection.calls.pop(self.id, None):
            with contextlib.suppress(ProtocolError):
                self.connection.h2.reset_stream(self.id)

    def cancel(self) -> None:
        self.end(Ending(code_pb2.CANCELLED, "we cancelled it"))
        self.connection.flush()

    def _acknowledge(self) -> None:
        if self._unacknowledged > self.connection.window // 2 and not self._is_withholding:
            with contextlib.suppress(ProtocolError, KeyError):  # the stream has ended
                self.connection.h2.increment_flow_control_window(self._unacknowledged, self.id)
            self._unacknowledged = 0
