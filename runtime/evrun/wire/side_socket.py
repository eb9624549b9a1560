"""The side socket, which carries file descriptors beside a session's stream.

Each descriptor belongs to one command, and is sent before the command or reply that needs it, so
the receiver never waits for one.
"""

import _thread
import contextlib
import os
import socket
from collections.abc import Callable

from evrun.errors import InvalidRequest, ResourceExhausted

_ID_BYTES = 8
_DRAINED_BYTES = 16 << 10
_MOST_STALE = 1024  # more than the socket holds, so only a peer that keeps sending reaches this


def socket_address(path: str) -> str:
    return "\0" + path[1:] if path.startswith("@") else path


def side_socket_path(main_socket: str) -> str:
    return f"{main_socket}.side/socket"


def send_descriptor(side: socket.socket, command_id: int, fd: int) -> None:
    try:
        socket.send_fds(side, [command_id.to_bytes(_ID_BYTES, "little")], [fd])
    except OSError as error:
        raise ResourceExhausted(f"the side socket took no descriptor: {error.strerror}") from None


def receive_descriptor(side: socket.socket, command_id: int, receiver: str) -> int:
    """The caller owns the result. Descriptors of earlier commands are dropped."""
    stale: list[int] = []
    try:
        for _ in range(_MOST_STALE):
            try:
                data, fds, flags, _ = socket.recv_fds(side, _ID_BYTES, 1)
            except OSError:
                break
            if data == command_id.to_bytes(_ID_BYTES, "little"):
                if fds:
                    os.set_inheritable(fds[0], False)
                    stale += fds[1:]
                    return fds[0]
                if flags & socket.MSG_CTRUNC:  # the only sign that the kernel gives
                    raise ResourceExhausted(f"{receiver} has run out of file descriptors")
            stale += fds
            if not data:
                break
    finally:
        if stale:
            close_unknown(*stale)
    raise InvalidRequest("fd", f"the side socket has none for command {command_id}")


def hang_up(connection: socket.socket) -> None:
    """Closes it on a thread, since what is unread may hold descriptors."""

    def close() -> None:
        # Closing with anything unread would reset the peer, which may have replies yet to read.
        with connection, contextlib.suppress(OSError):
            while connection.recv(_DRAINED_BYTES):
                pass

    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    _in_a_thread(close)


def close_unknown(*fds: int) -> None:
    """Closes a peer's descriptors on a thread, as a lingering socket or a stalled mount blocks."""

    def close() -> None:
        for fd in fds:
            with contextlib.suppress(OSError):  # it is closed even so
                os.close(fd)

    _in_a_thread(close)


def _in_a_thread(work: Callable[[], None]) -> None:
    # Thread.start waits until the thread has run, which adds up when many sessions end together.
    _thread.start_new_thread(work, ())
