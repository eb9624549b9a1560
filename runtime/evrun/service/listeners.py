"""Claims the addresses that the daemon listens on."""

import contextlib
import fcntl
import ipaddress
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import grpc

from evkernels.errors import shown
from evrun.errors import InvalidRequest, Unavailable
from evrun.wire.transport import DEFAULT_ADDRESS

_MAX_SOCKET_PATH = 107


def default_addresses() -> tuple[str, ...]:
    if runtime_folder := os.environ.get("XDG_RUNTIME_DIR"):
        folder = Path(runtime_folder, "evrun")
    else:
        folder = Path(tempfile.gettempdir(), f"evrun-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise Unavailable(f"{folder} belongs to another user; choose an address with --listen")
    return f"unix:{folder / 'evrun.sock'}", DEFAULT_ADDRESS


def require_safe(address: str, insecure: bool) -> None:
    if address.startswith("unix:"):
        if not 0 < len(os.fsencode(_socket_path(address))) <= _MAX_SOCKET_PATH:
            raise InvalidRequest(
                "--listen", f"a socket's path has 1..{_MAX_SOCKET_PATH} bytes, got {shown(address)}"
            )
        return
    host, _ = _host_and_port(address)
    if not insecure and not _is_loopback(host):
        raise InvalidRequest(
            "--listen",
            f"{address} is not a loopback address, so anyone who can reach it could use the "
            "device; pass --insecure to allow that",
        )


@contextlib.contextmanager
def listening(server: grpc.aio.Server, address: str) -> Iterator[str]:
    """Binds the address, and gives it with the port that was chosen for port 0."""
    is_unix = address.startswith("unix:")
    with contextlib.ExitStack() as claims:
        try:
            if is_unix:
                claims.enter_context(_claimed_socket(Path(_socket_path(address))))
            else:
                _probe(*_host_and_port(address))
            port = server.add_insecure_port(address)
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        except RuntimeError:
            raise Unavailable(f"cannot listen on {address}") from None
        yield address if is_unix else f"{address.rpartition(':')[0]}:{port}"


@contextlib.contextmanager
def _claimed_socket(path: Path) -> Iterator[None]:
    """gRPC would replace a live daemon's socket, so a lock decides who owns the path."""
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
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
            finally:
                lock_path.unlink(missing_ok=True)
            return


def _probe(host: str, port: int) -> None:
    """gRPC does not say why it cannot bind."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))


def _socket_path(address: str) -> str:
    return address.removeprefix("unix://").removeprefix("unix:")


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidRequest("--listen", f"must be unix:PATH or HOST:PORT, got {shown(address)}")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
