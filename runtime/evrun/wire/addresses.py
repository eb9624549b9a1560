"""A daemon's addresses: their forms, and the default one that it and its clients agree on."""

import ipaddress
import os
import re
import socket
import stat
import sys
import tempfile
from pathlib import Path

from evkernels.errors import shown
from evrun.errors import InvalidRequest, Unavailable

AUTO = "auto"  # stands for the default address in --listen and --connect
SERVICE_SOCKET = Path("/run/evrun/evrun.sock")  # as deploy/ installs it; only root can make it
MAX_SOCKET_PATH = 107

_NAME = "evrun.sock"
# Without its brackets, gRPC would read an IPv6 host and its port as one other host.
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\w:.%-]+\]):([0-9]{1,5})", re.ASCII)


def socket_path(address: str) -> str | None:
    if not address.startswith("unix:"):
        return None
    return address.removeprefix("unix://").removeprefix("unix:")


def host_and_port(address: str, flag: str = "--listen") -> tuple[str, int]:
    match = _HOST_AND_PORT.fullmatch(address)
    if not match or int(match[2]) > 65535:
        forms = "unix:PATH or HOST:PORT" if flag == "--listen" else "HOST:PORT"
        raise InvalidRequest(flag, f"must be {forms}, got {shown(address)}")
    return match[1].strip("[]"), int(match[2])


def is_loopback(host: str) -> bool:
    try:
        parsed = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def is_this_host(address: str) -> bool:
    return address.startswith("unix:") or is_loopback(address.rpartition(":")[0])


def claim_default_address() -> str:
    try:
        return f"unix:{claim_private_folder() / _NAME}"
    except Unavailable as error:
        raise Unavailable(f"{error}; choose an address with --listen") from None


def claim_private_folder() -> Path:
    """It keeps other users out, whatever the umask gives its files."""
    folder = _runtime_folder() or _temporary_folder()
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_ours(folder) or folder.is_symlink():
            raise Unavailable(f"{folder} is a link or another user's folder")
        folder.chmod(0o700)
    except OSError as error:
        raise Unavailable(f"cannot use {folder}: {error.strerror}") from None
    return folder


def find_default_address() -> str:
    """This user's daemon, or else the system's. Never one that another user could have planted."""
    if sys.platform != "linux":
        raise Unavailable("the daemon runs on Linux only; give the address of one")
    # A program that cron starts lacks the variable that its user's daemon had.
    runtime = _runtime_folder() or Path(f"/run/user/{os.getuid()}/evrun")
    own = [runtime / _NAME, _temporary_folder() / _NAME]
    for path in [*(path for path in own if _is_private(path.parent)), SERVICE_SOCKET]:
        if _has_listener(path):
            return f"unix:{path}"
    raise Unavailable(
        f"this user has no daemon at {own[0]} or {own[1]}, and none is in reach at "
        f"{SERVICE_SOCKET}; start one with 'evrun serve', or give the address of one that was "
        "started with --listen"
    )


def _runtime_folder() -> Path | None:
    """After su or sudo, the variable may still name the first user's folder."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return Path(runtime, "evrun") if runtime and _is_ours(Path(runtime)) else None


def _temporary_folder() -> Path:
    return Path(tempfile.gettempdir(), f"evrun-{os.getuid()}")


def _is_ours(folder: Path) -> bool:
    return os.path.isdir(folder) and folder.stat().st_uid == os.getuid()


def _is_private(folder: Path) -> bool:
    try:
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022


def _has_listener(path: Path) -> bool:
    """A daemon that was killed leaves its socket's file behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)  # its backlog is full
    return True
