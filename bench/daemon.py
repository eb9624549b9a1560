"""The processes that a benchmark talks to."""

import contextlib
import json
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
