"""A client's socket, with or without TLS, and who is at its other end.

asyncio's transports are not used, because they copy what they cannot send at once and keep 256 KiB
for each TLS connection.
"""

import contextlib
import functools
import socket
import ssl
import struct
from typing import NamedTuple

from evrun.wire.addresses import is_loopback

Frame = tuple[bytes, memoryview]  # its head and its body

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    label: str  # for an operator
    origin: str  # its process or its host, which is the same for all of its connections
    is_local: bool
    pid: int = 0  # if it is known


class Link:
    """No method blocks. An OSError from any of them means that the connection is lost."""

    def __init__(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        self.peer = _peer_of(accepted)
        self.fd = accepted.fileno()
        self.unsent = bytearray()
        self.has_certificate = False  # one that the handshake has verified
        self.is_own = False  # it is the daemon's own child, which needs no credentials
        self.handshake_must_write = False
        accepted.setblocking(False)
        self._socket, self._tls = accepted, None
        if accepted.family != socket.AF_UNIX:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                self._socket = self._tls = tls.wrap_socket(
                    accepted, server_side=True, do_handshake_on_connect=False
                )
        self._is_open = not self._tls

    def receive(self, most: int) -> tuple[bytes, bool]:
        """What has arrived, which may be nothing, and whether more may be waiting."""
        try:
            if not self._is_open:
                self._shake_hands()
            self._clear_tls_errors()
            data = self._socket.recv(most)
        except _NOT_READY:
            return b"", False
        if not data:
            raise ConnectionResetError
        return data, len(data) == most or self._tls is not None

    def flush(self) -> bool:
        """Sends what it can of `unsent`, and says whether the socket is too full for the rest."""
        try:
            while self.unsent and self._is_open:
                self._clear_tls_errors()
                del self.unsent[: self._socket.send(self.unsent)]
        except _NOT_READY:
            return True
        return self.handshake_must_write

    def send_frames(self, frames: list[Frame]) -> int:
        """Returns how many it took. Only the rest of the last one is copied to `unsent`."""
        if self.flush():
            return 0
        if self._tls:
            for count, frame in enumerate(frames, 1):
                self.unsent += b"".join(frame)
                if self.flush():
                    return count
            return len(frames)
        sent = 0
        with contextlib.suppress(BlockingIOError):
            sent = self._socket.sendmsg([part for frame in frames for part in frame])
        for count, (head, body) in enumerate(frames, 1):
            if sent < (size := len(head) + len(body)):
                self.unsent += (head + body)[sent:]
                return count
            sent -= size
        return len(frames)

    def stop_sending(self) -> None:
        socket.socket.shutdown(self._socket, socket.SHUT_WR)  # SSLSocket's own would end TLS too

    def close(self) -> None:
        self._socket.close()

    def _clear_tls_errors(self) -> None:
        """Call it before each read and write, or another client's failure may end this link.

        OpenSSL has one queue of errors for each thread, and while anything is in it, reports "not
        ready" as that error. CPython can leave a broken pipe there, and has no call to empty the
        queue. Every step of a handshake does so, even one that has nothing to read.
        """
        if self._tls:
            with contextlib.suppress(ssl.SSLWantReadError):
                _idle_handshake(self._tls.context).do_handshake()

    def _shake_hands(self) -> None:
        assert self._tls
        self.handshake_must_write = False
        try:
            self._tls.do_handshake()
        except ssl.SSLWantWriteError:
            self.handshake_must_write = True
            raise
        self._is_open = True
        self.has_certificate = self._tls.getpeercert(binary_form=True) is not None


@functools.cache
def _idle_handshake(tls: ssl.SSLContext) -> ssl.SSLObject:
    """One for each server, and so for one thread. It waits for ever for a client's first bytes."""
    return tls.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


def _peer_of(accepted: socket.socket) -> Peer:
    if accepted.family == socket.AF_UNIX:
        found = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(found)
        label = f"pid {pid}" if pid else f"uid {uid}"  # a process in another container has no pid
        return Peer(label, label, True, pid)
    host, port, *_ = accepted.getpeername()
    host = host.removeprefix("::ffff:") if "." in host else f"[{host}]"
    return Peer(f"{host}:{port}", host, is_loopback(host))
