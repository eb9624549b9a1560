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

from evrun.daemon.session.channel import Channel
from evrun.daemon.turns import Share
from evrun.errors import InvalidRequest, Unavailable, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.addresses import MAX_SOCKET_PATH, socket_path
from evrun.wire.channel import ASK_FOR_CHANNEL
from evrun.wire.side_socket import hang_up, side_socket_path, socket_address

_TOKEN_BYTES = 32
_ACCEPTED = b"\1"
_MAX_UNIDENTIFIED = 32  # connections that have yet to send a token
_TOKEN_SECONDS = 5
_RETRY_ACCEPT_SECONDS = 0.1


class SideChannel:
    """One session's connection to the side socket, and the command channel that came with it.

    Without an `offer`, it never attaches.
    """

    def __init__(self, offer: pb.SideSocket | None, share: Share) -> None:
        self.offer = offer
        self.connection: socket.socket | None = None
        self.commands: Channel | None = None
        self.has_commands = asyncio.Event()
        self._share = share
        self._is_stream_used = False

    def attach(self, connection: socket.socket, wants_commands: bool) -> None:
        if wants_commands and not self._is_stream_used:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.enter_context(ours)
                socket.send_fds(connection, [_ACCEPTED], [theirs.fileno()])
                on_failure.pop_all()
            self.commands = Channel(ours, self._share)
            self.has_commands.set()
        else:
            connection.send(_ACCEPTED)
        self.connection = connection

    def note_stream_message(self) -> None:
        """Commands on both would have no order."""
        if self.commands:
            raise InvalidRequest("commands", "must all use the channel that this session asked for")
        self._is_stream_used = True

    def require_attached(self) -> socket.socket:
        if not self.connection:
            raise Unsupported("", "descriptors need a session that is attached to the side socket")
        return self.connection

    def close(self) -> None:
        if self.connection:
            hang_up(self.connection)
            self.connection = None
        if self.commands:
            self.commands.close()
            self.commands = None


class SideSocket:
    """Only a session's own token attaches to it, so it grants nothing that its client lacks."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._path = ""
        self._offered: dict[bytes, SideChannel] = {}
        self._unidentified: dict[socket.socket, asyncio.TimerHandle] = {}

    @contextlib.contextmanager
    def channel(self, is_local: bool, share: Share) -> Iterator[SideChannel]:
        token = secrets.token_bytes(_TOKEN_BYTES)
        offer = pb.SideSocket(path=self._path, token=token, offers_channel=True)
        channel = SideChannel(offer if is_local else None, share)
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
            knock = connection.recv(_TOKEN_BYTES + 2)
            token, wish = knock[:_TOKEN_BYTES], knock[_TOKEN_BYTES:]
            if wish in (b"", ASK_FOR_CHANNEL) and (side := self._offered.pop(_digest(token), None)):
                side.attach(connection, wants_commands=bool(wish))
                return
        hang_up(connection)

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._unidentified.pop(connection).cancel()
        self._loop.remove_reader(connection)
        return connection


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
