"""The socket over which sessions on this host exchange file descriptors with the daemon."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import socket
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from evrun.errors import Unavailable, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.addresses import MAX_SOCKET_PATH, socket_path
from evrun.wire.side_socket import close_unknown, side_socket_path, socket_address

_TOKEN_BYTES = 32
_MAX_UNIDENTIFIED = 32  # connections that have yet to send a token
_TOKEN_SECONDS = 5
_RETRY_ACCEPT_SECONDS = 0.1


class SideChannel:
    """One session's connection to the side socket. Without an `offer`, it never attaches."""

    def __init__(self, offer: pb.SideSocket | None) -> None:
        self.offer = offer
        self.connection: socket.socket | None = None

    def require_attached(self) -> socket.socket:
        if not self.connection:
            raise Unsupported("", "descriptors need a session that is attached to the side socket")
        return self.connection

    def close(self) -> None:
        if self.connection:
            _hang_up(self.connection)
            self.connection = None


class SideSocket:
    """Only a session's own token attaches to it, so it grants nothing that its client lacks."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._path = ""
        self._offered: dict[bytes, SideChannel] = {}
        self._unidentified: dict[socket.socket, asyncio.TimerHandle] = {}

    @contextlib.contextmanager
    def channel(self, is_local: bool) -> Iterator[SideChannel]:
        token = secrets.token_bytes(_TOKEN_BYTES)
        channel = SideChannel(pb.SideSocket(path=self._path, token=token) if is_local else None)
        self._offered[_digest(token)] = channel
        try:
            yield channel
        finally:
            self._offered.pop(_digest(token), None)
            channel.close()

    @contextlib.contextmanager
    def listening(self, addresses: Sequence[str]) -> Iterator[None]:
        """The daemon must already hold the lock on each address."""
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            self._path = _choose_path(addresses)
            try:
                if not self._path.startswith("@"):
                    stack.enter_context(_private_folder(Path(self._path)))
                listener.bind(socket_address(self._path))
            except OSError as error:
                raise Unavailable(f"cannot listen on {self._path}: {error.strerror}") from None
            listener.listen()
            listener.setblocking(False)
            self._watch(listener)
            stack.callback(self._loop.remove_reader, listener)
            try:
                yield
            finally:
                for connection in list(self._unidentified):
                    self._forget(connection).close()

    def _watch(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except OSError:  # with a full descriptor table, trying again at once would spin
            self._loop.remove_reader(listener)
            self._loop.call_later(_RETRY_ACCEPT_SECONDS, self._watch, listener)
            return
        if len(self._unidentified) >= _MAX_UNIDENTIFIED:
            self._check_token(next(iter(self._unidentified)))
        connection.setblocking(False)
        self._unidentified[connection] = self._loop.call_later(
            _TOKEN_SECONDS, self._check_token, connection
        )
        self._loop.add_reader(connection, self._check_token, connection)

    def _check_token(self, connection: socket.socket) -> None:
        """Attaches the connection if its token has come, and otherwise hangs up."""
        self._forget(connection)
        with contextlib.suppress(OSError):
            if channel := self._offered.pop(_digest(connection.recv(_TOKEN_BYTES + 1)), None):
                connection.send(b"\1")
                channel.connection = connection
                return
        _hang_up(connection)

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._unidentified.pop(connection).cancel()
        self._loop.remove_reader(connection)
        return connection


def _hang_up(connection: socket.socket) -> None:
    """Closing it closes its unread descriptors too, which could take any time."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    close_unknown(connection.detach())


def _digest(token: bytes) -> bytes:
    """Tokens are looked up by this, so that the time it takes says nothing about them."""
    return hashlib.sha256(token).digest()


def _choose_path(addresses: Sequence[str]) -> str:
    for path in filter(None, map(socket_path, addresses)):
        if len(os.fsencode(side := side_socket_path(os.path.abspath(path)))) <= MAX_SOCKET_PATH:
            return side
    # Like a loopback port, it is in reach of this host's users, and it leaves no file behind.
    return f"@evrun-{secrets.token_hex(8)}"


@contextlib.contextmanager
def _private_folder(path: Path) -> Iterator[None]:
    """Only those who may connect to the daemon's own socket may enter it."""
    folder = path.parent
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(folder.lstat().st_mode):  # a killed daemon's
            path.unlink(missing_ok=True)
        folder.rmdir()
    folder.mkdir(0o700)
    try:
        may_connect = folder.with_suffix("").stat().st_mode & 0o022
        folder.chmod(0o700 | may_connect >> 1)
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            path.unlink(missing_ok=True)
            folder.rmdir()
