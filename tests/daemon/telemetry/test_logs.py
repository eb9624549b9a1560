"""The log, off a terminal and on one."""

import contextlib
import json
import os
import pty
import re
import socket
import struct
import subprocess

import pytest

import evrun
from evrun import ops
from tests.support import forks
from tests.support.credentials import TOKEN
from tests.support.daemon import EVRUN
from tests.support.histograms import flat
from tests.support.scraping import metrics_address
from tests.support.waiting import eventually, eventually_sync

AWKWARD = "one\ntwo\r\x1b[2J\x9b\u2028"
# No request has free text for the daemon to log, so this logs some as the daemon would.
LOG_AWKWARD_TEXT = f"""
import structlog
from evrun.daemon.telemetry.logs import configure_logs
configure_logs("info")
structlog.get_logger().info("said", reason={AWKWARD!a})
"""


class Terminal:
    def __init__(self):
        self._reader, self.fd = pty.openpty()
        os.set_blocking(self._reader, False)
        self._shown = b""

    def line_with(self, text):
        with contextlib.suppress(BlockingIOError):
            self._shown += os.read(self._reader, 1 << 16)
        plain = re.sub(r"\x1b\[\d+m", "", self._shown.decode())
        return next((line for line in plain.split("\r\n")[:-1] if text in line), None)

    def close(self):
        os.close(self._reader)
        os.close(self.fd)


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    opened.close()


async def test_json_has_session_and_job_ids(token_daemon):
    async with evrun.connect(token_daemon.address, token=TOKEN) as client:
        name = (await client.status()).sessions[-1].id
        for _ in range(2):
            await client.run(ops.Histogram(), flat(1))

    def events():
        logged = map(json.loads, token_daemon.log().splitlines())
        return [event for event in logged if event.get("session") == name]

    await eventually(lambda: events()[-1]["event"] == "session closed")
    opened, first, second, _ = events()
    assert (opened["event"], opened["level"]) == ("session opened", "info")
    assert (first["event"], first["operation"]) == ("job finished", "histogram")
    assert second["job"] == first["job"] + 1
    assert second["timestamp"] > opened["timestamp"]


async def test_a_terminal_gets_readable_lines(terminal, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('daemon')}/s"
    command = [*EVRUN, "serve", "--listen", address, "--log-level", "debug"]
    with subprocess.Popen(command, stderr=terminal.fd) as daemon:  # noqa: ASYNC220
        try:
            await eventually(lambda: terminal.line_with("serving"))
            async with evrun.connect(address) as client:
                await client.run(ops.Histogram(), flat(1))
            line = await eventually(lambda: terminal.line_with("job finished"))
        finally:
            daemon.terminate()
    assert re.match(r"\S+ \[debug *\] job finished .* job=\d+ .* session='s1'", line)


def test_text_stays_text(terminal):
    command = [EVRUN[0], "-c", LOG_AWKWARD_TEXT]
    with subprocess.Popen(command, stderr=terminal.fd):
        (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert line.isprintable()
    assert json.loads(line)["reason"] == AWKWARD
    assert eventually_sync(lambda: terminal.line_with("said")).endswith(f"reason={AWKWARD!r}")


def test_a_scraper_that_hangs_up_leaves_json(token_daemon):
    with socket.create_connection(metrics_address(token_daemon)) as scraper:
        scraper.sendall(b"GET /met")
        scraper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    eventually_sync(lambda: token_daemon.events("scrape failed"))
    assert all(map(json.loads, token_daemon.log().splitlines()))


FLOOD = """
import structlog
from evrun.daemon.telemetry.logs import configure_logs
configure_logs("info")
log = structlog.get_logger()
for _ in range(3000):
    log.info("session opened", session="s1", name="\\U0001f4f7" * 64)
"""


def test_sessions_cannot_fill_a_disk():
    logged = forks.run([EVRUN[0], "-c", FLOOD + "log.info('draining')"]).stderr
    assert len(logged) < 1.1 * 2**20
    events = [*map(json.loads, logged.splitlines())]
    assert len(events) - 1 + sum(event.get("lines_dropped", 0) for event in events) == 3000


def test_sessions_do_not_wait_for_a_log_that_nobody_reads():
    reader, writer = os.pipe()
    with open(reader) as unread:
        with open(writer, "w") as log:
            assert forks.Process([EVRUN[0], "-c", FLOOD], stderr=log).wait() == 0
        assert 0 < len([*map(json.loads, unread)]) < 3000
