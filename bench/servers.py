"""Starts the servers that a benchmark talks to, on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import NamedTuple


class Server(NamedTuple):
    unix: str
    tcp: str
    pid: int


def running_daemon(workers: int, *flags: str) -> contextlib.AbstractContextManager[Server]:
    return running("evrun", "serve", "--workers", str(workers), *flags)


@contextlib.contextmanager
def running(module: str, *arguments: str) -> Iterator[Server]:
    """The module takes `--listen`, and first logs the addresses that it has bound."""
    with tempfile.TemporaryDirectory() as folder:
        listen = ["--listen", f"unix:{folder}/s", "--listen", "127.0.0.1:0"]
        command = [sys.executable, "-m", module, *arguments, *listen]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            log = threading.Thread(target=_show_failures, args=(server.stderr,))
            try:
                unix, tcp = json.loads(server.stderr.readline())["listen"]
                log.start()
                yield Server(unix, tcp, server.pid)
            finally:
                server.terminate()
                if log.ident:
                    log.join()


def _show_failures(log: Iterator[str]) -> None:
    for line in log:
        if '"level": "info"' not in line:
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
