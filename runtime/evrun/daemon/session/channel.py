"""The daemon's end of a command channel.

A pass of the event loop costs more than a small job does. So a frame is offered to its session in
the callback that receives it, and only one that the session cannot start at once wakes a task.
"""

import array
import asyncio
import itertools
import socket
from collections import deque
from collections.abc import Callable

from google.protobuf.message import DecodeError

from evrun.daemon.message_reader import READ_AHEAD_BYTES
from evrun.daemon.turns import Share
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.wire.channel import FRAME_LENGTH
from evrun.wire.session_stream import MAX_SESSION_MESSAGE
from evrun.wire.side_socket import close_unknown, hang_up

StartNow = Callable[[bytes], bool]  # starts the command in a frame, or changes nothing and says so

_LENGTH_BYTES = FRAME_LENGTH.size
_ROOM_FOR_DESCRIPTORS = 1040  # as many as one message can carry
_MOST_PARTS = 512  # in one call of sendmsg


class Channel:
    """It is a `MessageSource` whose messages are frames. One task reads, and one sends."""

    def __init__(self, connection: socket.socket, share: Share) -> None:
        connection.setblocking(False)
        self.frame_size = 0
        self._socket, self._fd, self._share = connection, connection.fileno(), share
        self._loop = asyncio.get_running_loop()
        self._received, self._at = b"", 0
        self._left = 0  # of the current frame
        self._has_ended = self._is_watched = self._is_broken = False
        self._start_now: StartNow | None = None  # while the reader waits for a command
        self._readable: asyncio.Future[None] | None = None
        self._unsent: deque[bytes | memoryview] = deque()
        self._writable: asyncio.Future[None] | None = None

    async def next_message(self, start_now: StartNow | None = None) -> bool:
        """Waits for a frame that `start_now` does not take. The last must have been read whole."""
        self._start_now = start_now
        try:
            while not self._has_frame() and not self._has_ended:
                await self._until_readable()
        finally:
            self._start_now = None
        if not (unread := len(self._received) - self._at):
            return False
        if unread < _LENGTH_BYTES:
            raise DecodeError
        (size,) = FRAME_LENGTH.unpack_from(self._received, self._at)
        if size > MAX_SESSION_MESSAGE:
            raise ResourceExhausted(
                f"message size: the frame has {size} bytes, and the limit is "
                f"{MAX_SESSION_MESSAGE}; send a large payload in pieces"
            )
        self._at += _LENGTH_BYTES
        self.frame_size = self._left = size
        return True

    async def read(self, size: int, /) -> list[bytes]:
        size = min(size, self._left)
        data = self._received[self._at : self._at + size]
        self._at += len(data)
        if len(data) < size:
            data = await self._read_more(bytearray(data), size)
        self._left -= size
        return [data]

    def send_now(self, frame: bytes) -> bool:
        """False if the socket has no room, and then none of the frame has been sent."""
        if self._unsent:
            return False
        data = FRAME_LENGTH.pack(len(frame)) + frame
        try:
            sent = self._socket.send(data)
        except OSError:
            return False
        if sent < len(data):
            self._unsent.append(data[sent:])
            self._flush()
        return True

    async def send(self, *parts: bytes) -> bool:
        """Returns once the socket has taken them. False means that the client has closed it."""
        self._unsent.extend(filter(None, parts))
        self._flush()
        while self._unsent:
            self._writable = self._loop.create_future()
            await self._writable
            await self._share.turn()
            self._flush()
        return not self._is_broken

    def close(self) -> None:
        """The client can still read all that the socket has taken."""
        self._loop.remove_reader(self._fd)
        self._loop.remove_writer(self._fd)
        self._unsent.clear()
        hang_up(self._socket)

    async def _read_more(self, data: bytearray, size: int) -> bytes:
        while len(data) < size:
            await self._share.turn()
            if part := self._receive(size - len(data)):
                data += part
            elif self._has_ended:
                raise DecodeError
            else:
                await self._until_readable()
        return bytes(data)

    def _has_frame(self) -> bool:
        """Whether one has begun that the reader must deal with. It first starts any others."""
        received, start_now = self._received, self._start_now
        while (start := self._at + _LENGTH_BYTES) <= len(received):
            end = start + FRAME_LENGTH.unpack_from(received, self._at)[0]
            if not start_now or end > len(received) or self._share.must_wait:
                return True
            if not start_now(received[start:end]):
                return True
            self._at = end
        return False

    async def _until_readable(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._loop.add_reader(self._fd, self._on_readable)
        self._readable = self._loop.create_future()
        await self._readable

    def _on_readable(self) -> None:
        if not (waiter := self._readable) or waiter.done():
            self._is_watched = False
            self._loop.remove_reader(self._fd)
            return
        try:
            if self._left or self._share.metered_call(self._take_in):
                waiter.set_result(None)
        except Exception as error:
            waiter.set_exception(error)

    def _take_in(self) -> bool:
        """Receives frames, and says whether the reader has anything to do."""
        self._received = self._received[self._at :] + self._receive(READ_AHEAD_BYTES)
        self._at = 0
        return self._has_frame() or self._has_ended

    def _receive(self, most: int) -> bytes:
        try:
            data, extras, _, _ = self._socket.recvmsg(most, _ROOM_FOR_DESCRIPTORS)
        except BlockingIOError:
            return b""
        except OSError:
            data, extras = b"", []
        if extras:  # without room for them, the kernel would close them on this thread
            close_unknown(*array.array("i", extras[0][2]))
            raise InvalidRequest("fd", "belongs on the side socket, not on the command channel")
        self._has_ended = not data
        return data

    def _flush(self) -> None:
        unsent = self._unsent
        try:
            while unsent:
                sent = self._socket.sendmsg(itertools.islice(unsent, _MOST_PARTS))
                while unsent and sent >= len(unsent[0]):
                    sent -= len(unsent.popleft())
                if sent:
                    unsent[0] = memoryview(unsent[0])[sent:]
        except BlockingIOError:
            self._loop.add_writer(self._fd, self._on_writable)
        except OSError:
            self._is_broken = True
            unsent.clear()

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._fd)
        if self._writable and not self._writable.done():
            self._writable.set_result(None)
        else:
            self._flush()  # the rest of a frame from `send_now`
