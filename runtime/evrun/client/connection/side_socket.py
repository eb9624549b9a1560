"""The client's end of the side socket."""

import asyncio
import contextlib
import select
import socket
import sys

from evrun.client.transfer.shared_memory import SharedMemory
from evrun.v1 import session_pb2 as pb
from evrun.wire.side_socket import (
    receive_descriptor,
    send_descriptor,
    side_socket_path,
    socket_address,
)
from evrun.wire.transport import is_this_host, socket_path

_ATTACH_SECONDS = 5


class SideSocket:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, command_id: int, fd: int) -> None:
        send_descriptor(self._connection, command_id, fd)

    def receive_memory(
        self, command_id: int, size: int, writable: bool, needs_sync: bool
    ) -> SharedMemory:
        fd = receive_descriptor(self._connection, command_id, "this process")
        return SharedMemory(fd, size, writable, needs_sync)

    def has_hung_up(self) -> bool:
        """The daemon hangs up before it releases a session's memory."""
        poll = select.poll()
        poll.register(self._connection, 0)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._connection.close()


async def attach(offer: pb.SideSocket, address: str) -> SideSocket | None:
    """None if the daemon's socket is out of reach, as it is through a tunnel or as another user."""
    if sys.platform != "linux" or not offer.token or not is_this_host(address):
        return None
    paths = [offer.path]
    if own_path := socket_path(address):  # a container sees the same folder under another name
        paths.append(side_socket_path(own_path))
    loop = asyncio.get_running_loop()
    for path in dict.fromkeys(paths):
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as on_failure:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            on_failure.enter_context(connection).setblocking(False)
            connection.connect(socket_address(path))
            connection.send(offer.token)
            async with asyncio.timeout(_ATTACH_SECONDS):
                if await loop.sock_recv(connection, 1):
                    on_failure.pop_all()
                    return SideSocket(connection)
    return None
