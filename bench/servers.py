"""Starts the servers that a benchmark talks to, on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_STOP_SECONDS = 45  # a daemon drains for up to 30


class Server(NamedTuple):
    unix: str
    tcp: str
    pid: int
    metrics: str | None
    complaints: list[str]  # the lines of its log above the level of info, so far


def running_daemon(workers: int, *flags: str) -> contextlib.AbstractContextManager[Server]:
    return running("evrun", "serve", "--workers", str(workers), *flags)


def daemon_with_cameras(
    home: Path, cameras: Mapping[str, object], *flags: str
) -> contextlib.AbstractContextManager[Server]:
    """`cameras` has each one's location by its name."""
    tables = (f"[cameras.{name}]\nlocation = '{where}'\n" for name, where in cameras.items())
    (settings := home / "settings.toml").write_text("".join(tables))
    return running("evrun", "serve", "--config", str(settings), "--insecure", *flags, home=home)


@contextlib.contextmanager
def running(module: str, *arguments: str, home: Path | None = None) -> Iterator[Server]:
    """The module takes `--listen`, and first logs the addresses that it has bound.

    Servers with the same `home` have the same Unix address.
    """
    with tempfile.TemporaryDirectory() as folder:
        listen = ["--listen", f"unix:{home or folder}/s", "--listen", "127.0.0.1:0"]
        command = [sys.executable, "-m", module, *arguments, *listen]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            complaints = list[str]()
            log = threading.Thread(target=_show_failures, args=(server.stderr, complaints))
            try:
                bound = json.loads(server.stderr.readline())
                unix, tcp = bound["listen"]
                log.start()
                yield Server(unix, tcp, server.pid, bound.get("metrics"), complaints)
            finally:
                server.terminate()
                try:
                    server.wait(_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    server.kill()
                    complaints.append(f"no exit within {_STOP_SECONDS} s of SIGTERM")
                if log.ident:
                    log.join()


def _show_failures(log: Iterator[str], complaints: list[str]) -> None:
    for line in log:
        if '"level": "info"' not in line:
            complaints.append(line)
            print(line, end="", file=sys.stderr)


@contextlib.contextmanager
def reserved_address() -> Iterator[str]:
    """A loopback address where a server can listen, and that the kernel gives to nobody else.

    Connections to it are refused while no server does.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
