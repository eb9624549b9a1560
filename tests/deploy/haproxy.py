"""The real HAProxy, with the configuration that we ship."""

import contextlib
import csv
import os
import shutil
import socket
import subprocess

import pytest

from tests.deploy.files import DEPLOY
from tests.support.waiting import eventually

PROGRAM = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
needs_haproxy = pytest.mark.skipif(
    not PROGRAM, reason="haproxy is not installed; on Debian: apt-get install haproxy"
)


class Haproxy:
    def __init__(self, addresses, stats_path):
        self.calls_target = "ipv4:" + ",".join(addresses)
        self.session_target = addresses[0]
        self._stats_path = stats_path

    async def sees(self, *healthy):
        """Waits until the boards' latest checks have come out this way."""
        await eventually(lambda: self._checks() == list(healthy), f"HAProxy to see {healthy}")

    def _checks(self):
        with socket.socket(socket.AF_UNIX) as stats:
            if stats.connect_ex(str(self._stats_path)):
                return None
            stats.sendall(b"show stat\n")
            with stats.makefile() as table:
                rows = list(csv.DictReader(table))
        # A server starts as "UP 1/3", before any check.
        states = {"UP": True, "DOWN": False}
        return [states.get(row["status"]) for row in rows if row["svname"].startswith("board")]


@contextlib.asynccontextmanager
async def running_haproxy(keys, boards):
    folder = keys.folder
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in boards]
        fds = [listener.fileno() for listener in listeners]
        text = (DEPLOY / "haproxy.cfg").read_text()
        text = text.replace(":50074-50076", ",".join(f"fd@{fd}" for fd in fds))
        for number, board in enumerate(boards, 1):
            text = text.replace(f"192.0.2.{number}:50074", board.tcp_address)
        assert ":50074" not in text, "an address was not replaced"
        (folder / "haproxy.cfg").write_text(text)
        (folder / "stats.cfg").write_text(f"global\n    stats socket {folder}/stats\n")
        command = [PROGRAM, "-db", "-f", folder / "stats.cfg", "-f", folder / "haproxy.cfg"]
        env = {**os.environ, "BOARDS_CA": str(keys.ca)}
        with subprocess.Popen(command, pass_fds=fds, env=env) as process:  # noqa: ASYNC220
            try:
                ports = [listener.getsockname()[1] for listener in listeners]
                proxy = Haproxy([f"127.0.0.1:{port}" for port in ports], folder / "stats")
                await proxy.sees(*[True] * len(boards))
                yield proxy
            finally:
                process.kill()
