"""A session's command channel, which takes and gives the same messages as its gRPC call."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Iterator
from typing import Self

from bench.loads.http2 import PREFIX
from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import ASK_FOR_CHANNEL, FRAME_LENGTH
from evrun.wire.records import length_head, read_head
from evrun.wire.side_socket import socket_address

_READ_BYTES = 256 << 10


class Channel:
    """The daemon's replies stay in the socket until they are asked for."""

    def __init__(self, commands: socket.socket) -> None:
        commands.setblocking(False)
        self._socket = commands
        self._received = bytearray()

    @classmethod
    async def open(cls, offer: pb.SideSocket, resources: contextlib.ExitStack) -> Self:
        loop = asyncio.get_running_loop()
        side = resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        side.setblocking(False)
        side.connect(socket_address(offer.path))
        side.send(offer.token + ASK_FOR_CHANNEL)
        answered = asyncio.Event()
        loop.add_reader(side, answered.set)
        try:
            await answered.wait()
        finally:
            loop.remove_reader(side)
        if not (fds := socket.recv_fds(side, 1, 1)[1]):
            raise ConnectionRefusedError
        return resources.enter_context(contextlib.closing(cls(socket.socket(fileno=fds[0]))))

    def close(self) -> None:
        # Another task may still wait on it, and the next socket will get the same descriptor.
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._socket)
        loop.remove_writer(self._socket)
        self._socket.close()

    async def send(self, data: bytes) -> None:
        """It gives up if the session has ended."""
        with contextlib.suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(self._socket, _as_frames(data))

    async def read(self) -> bytes | None:
        """A SessionResponse of the next replies, or None once the session has ended."""
        await asyncio.sleep(0)  # sock_recv would keep the loop for as long as there are replies
        while not (response := b"".join(self._take_replies())):
            if not (data := await asyncio.get_running_loop().sock_recv(self._socket, _READ_BYTES)):
                return None
            self._received += data
        return response

    def _take_replies(self) -> Iterator[bytes | bytearray]:
        received = self._received
        while len(received) >= FRAME_LENGTH.size:
            (size,) = FRAME_LENGTH.unpack_from(received)
            if len(received) < (end := FRAME_LENGTH.size + size):
                return
            yield length_head(pb.SessionResponse.REPLIES_FIELD_NUMBER, size)
            yield received[FRAME_LENGTH.size : end]
            del received[:end]


@functools.lru_cache(256)
def _as_frames(messages: bytes) -> bytes:
    """The commands of SessionRequests that have gRPC's prefix. The last may be cut short."""
    frames, at = bytearray(), 0
    while at < len(messages):
        end = at + PREFIX.size + PREFIX.unpack_from(messages, at)[1]
        at += PREFIX.size
        while at < end:
            _, start, size = read_head(messages, at)
            frames += FRAME_LENGTH.pack(size) + messages[start : (at := start + size)]
    return bytes(frames)
