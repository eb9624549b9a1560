"""Shares memory with a daemon on this host, by passing file descriptors over the side socket."""

import asyncio
import contextlib
import os
import select
import socket
import sys
import weakref

import numpy as np

from evkernels.packing import Bytes
from evrun.client.transfer.mapping import Mapping
from evrun.dma_buf import accessing
from evrun.errors import ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.addresses import is_this_host, socket_path
from evrun.wire.channel import ASK_FOR_CHANNEL
from evrun.wire.side_socket import (
    receive_descriptor,
    send_descriptor,
    side_socket_path,
    socket_address,
)

_ATTACH_SECONDS = 5
_NO_SYNC = contextlib.nullcontext()


class MappedBuffer:
    """One of the daemon's buffers, mapped into this process."""

    def __init__(self, fd: int, size: int, writable: bool, needs_sync: bool) -> None:
        """It takes `fd`, and keeps it only to sync a dma-buf."""
        self.needs_sync = needs_sync
        self._fd = fd
        close = weakref.finalize(self, os.close, fd)
        close.atexit = False
        self.bytes: Bytes = np.asarray(Mapping(fd, size, writable))
        if not needs_sync:
            close()

    def access(self, writes: bool) -> contextlib.AbstractContextManager[None]:
        """Touch `bytes` only inside this block, which syncs a dma-buf's caches."""
        return accessing(self._fd, writes) if self.needs_sync else _NO_SYNC


class SharedMemory:
    """The client's end of the side socket, and the buffers that were mapped through it."""

    def __init__(self, connection: socket.socket) -> None:
        self.mapped: dict[int, MappedBuffer] = {}  # by handle; kept here to end with the session
        self._connection = connection

    def send_fd(self, command_id: int, fd: int) -> None:
        send_descriptor(self._connection, command_id, fd)

    def receive_buffer(
        self, command_id: int, size: int, writable: bool, needs_sync: bool
    ) -> MappedBuffer:
        fd = receive_descriptor(self._connection, command_id, "this process")
        return MappedBuffer(fd, size, writable, needs_sync)

    def has_hung_up(self) -> bool:
        """The daemon hangs up before it releases a session's memory."""
        poll = select.poll()
        poll.register(self._connection, 0)
        return bool(poll.poll(0))

    def close(self) -> None:
        self.mapped.clear()
        self._connection.close()


async def attach(
    offer: pb.SideSocket, address: str, use_channel: bool
) -> tuple[SharedMemory | None, socket.socket | None]:
    """Returns the shared memory, and the command channel if the daemon has one.

    It gives neither if the socket is out of reach, as it is through a tunnel or as another user.
    """
    if sys.platform != "linux" or not offer.token or not is_this_host(address):
        return None, None
    paths = [offer.path]
    if own_path := socket_path(address):  # a container sees the same folder under another name
        paths.append(side_socket_path(own_path))
    request = offer.token + (ASK_FOR_CHANNEL if use_channel and offer.offers_channel else b"")
    for path in dict.fromkeys(paths):
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as on_failure:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            on_failure.enter_context(connection).setblocking(False)
            connection.connect(socket_address(path))
            connection.send(request)
            async with asyncio.timeout(_ATTACH_SECONDS):
                await _until_readable(connection)
            answer, fds, flags, _ = socket.recv_fds(connection, 1, 1)
            if flags & socket.MSG_CTRUNC:
                raise ResourceExhausted("this process has run out of file descriptors")
            if answer:
                channel = socket.socket(fileno=fds[0]) if fds else None
                if channel:
                    channel.set_inheritable(False)
                on_failure.pop_all()
                return SharedMemory(connection), channel
    return None, None


async def _until_readable(connection: socket.socket) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(connection)
