"""Claims the addresses that the daemon listens on."""

import contextlib
import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evkernels.errors import shown
from evrun.daemon.rpc.access import Access
from evrun.daemon.settings import Settings
from evrun.errors import InvalidRequest, Unavailable
from evrun.wire.addresses import MAX_SOCKET_PATH, host_and_port, is_loopback, socket_path

_NO_SUCH_ADDRESS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class Listener(NamedTuple):
    address: str  # with the port that was chosen for port 0
    sockets: list[socket.socket]


def require_safe_addresses(settings: Settings, access: Access) -> None:
    """Refuses an address that would open the daemon to strangers, unless that was asked for."""
    for address in settings.listen:
        _require_safe(address, settings.insecure or access.suits_a_network)
        is_open = socket_path(address) is None and not (access.is_restricted or settings.insecure)
        if is_open and settings.catalog.cameras:
            raise InvalidRequest(
                "--listen",
                f"every user of this host can reach {address} and watch the cameras, so it needs "
                "--token-file or --tls-client-ca; or pass --insecure to allow that",
            )
    if settings.web:  # which always asks for a token
        is_local = is_loopback(host_and_port(settings.web, "--web")[0])
        if not (is_local or access.tls or settings.insecure):
            raise InvalidRequest(
                "--web",
                f"{settings.web} is not a loopback address, so it needs TLS (--tls-cert, "
                "--tls-key); or pass --insecure to send the token and the pictures unencrypted",
            )
    if settings.metrics:
        metrics_host, _ = host_and_port(settings.metrics, "--metrics")
        if not is_loopback(metrics_host) and not settings.insecure:
            raise InvalidRequest(
                "--metrics",
                f"{settings.metrics} is not a loopback address, and metrics have no access "
                "control; pass --insecure to allow that",
            )


def _require_safe(address: str, protected: bool) -> None:
    """`protected` means TLS with a token or client certificates, or else --insecure."""
    if (path := socket_path(address)) is not None:
        if not 0 < len(os.fsencode(path)) <= MAX_SOCKET_PATH:
            raise InvalidRequest(
                "--listen", f"a socket's path has 1..{MAX_SOCKET_PATH} bytes, got {shown(address)}"
            )
    elif not is_loopback(host_and_port(address)[0]) and not protected:
        raise InvalidRequest(
            "--listen",
            f"{address} is not a loopback address, so it needs TLS (--tls-cert, --tls-key) with "
            "--token-file or --tls-client-ca; or pass --insecure to let anyone use the device",
        )


@contextlib.contextmanager
def listening(address: str) -> Iterator[Listener]:
    with contextlib.ExitStack() as claims:
        try:
            if path := socket_path(address):
                claims.enter_context(_claimed_socket(Path(path)))
                sockets = [claims.enter_context(_bound(socket.AF_UNIX, path))]
            else:
                sockets = _tcp_sockets(*host_and_port(address), claims)
                address = f"{address.rpartition(':')[0]}:{sockets[0].getsockname()[1]}"
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        except UnicodeError:
            raise Unavailable(f"cannot listen on {address}: that is no host's name") from None
        yield Listener(address, sockets)


@contextlib.contextmanager
def _claimed_socket(path: Path) -> Iterator[None]:
    """A lock decides who owns the path, so that only a dead daemon's socket is replaced."""
    lock_path = path.with_name(path.name + ".lock")
    while True:
        with lock_path.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Unavailable(f"another daemon is listening on unix:{path}") from None
            if not os.fstat(lock.fileno()).st_nlink:
                continue  # its last owner has just removed it
            try:
                if path.exists() and not stat.S_ISSOCK(path.stat().st_mode):
                    raise Unavailable(
                        f"cannot listen on unix:{path}: another kind of file is there"
                    )
                path.unlink(missing_ok=True)
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
            finally:
                lock_path.unlink(missing_ok=True)
            return


def _tcp_sockets(host: str, port: int, claims: contextlib.ExitStack) -> list[socket.socket]:
    """One for each address of the name that this host has. A wildcard covers IPv4 and IPv6."""
    is_wildcard = host in ("0.0.0.0", "::")
    names = ["::", "0.0.0.0"] if is_wildcard else [host]
    found = {
        place: family
        for name in (["127.0.0.1", "::1"] if host == "localhost" else names)
        for family, _, _, _, place in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    }
    sockets: list[socket.socket] = []
    for number, (place, family) in enumerate(found.items(), 1):
        try:
            sockets.append(claims.enter_context(_bound(family, (place[0], port, *place[2:]))))
        except OSError as error:
            if error.errno not in _NO_SUCH_ADDRESS or (number == len(found) and not sockets):
                raise
        else:
            if is_wildcard:
                break
            port = sockets[0].getsockname()[1]
    return sockets


@contextlib.contextmanager
def _bound(family: socket.AddressFamily, place: Any) -> Iterator[socket.socket]:
    with socket.socket(family) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(place)
        listener.listen(socket.SOMAXCONN)
        yield listener
