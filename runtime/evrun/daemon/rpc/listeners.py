"""Claims the addresses that the daemon listens on."""

import contextlib
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

import grpc

from evkernels.errors import shown
from evrun.daemon.rpc.access import Access
from evrun.daemon.settings import Settings
from evrun.errors import InvalidRequest, Unavailable
from evrun.wire.addresses import MAX_SOCKET_PATH, host_and_port, is_loopback, socket_path


def require_safe_addresses(settings: Settings, access: Access) -> None:
    """Refuses an address that would open the daemon to strangers, unless that was asked for."""
    for address in settings.listen:
        _require_safe(address, settings.insecure or access.suits_a_network)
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
def listening(
    server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None
) -> Iterator[str]:
    """Binds the address, and gives it with the port that was chosen for port 0."""
    path = socket_path(address)
    with contextlib.ExitStack() as claims:
        try:
            if path:
                claims.enter_context(_claimed_socket(Path(path)))
            else:
                _probe(*host_and_port(address))
            if tls and not path:
                port = server.add_secure_port(address, tls)
            else:
                port = server.add_insecure_port(address)
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        except RuntimeError:
            raise Unavailable(f"cannot listen on {address}") from None
        yield address if path else f"{address.rpartition(':')[0]}:{port}"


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
