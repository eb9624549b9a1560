"""What the daemon tells a service manager, over a real socket."""

import contextlib
import os
import secrets
import socket

import pytest

import evrun
from evrun.daemon.server import ServiceManager
from evrun.wire.side_socket import socket_address
from tests.support import forks
from tests.support.daemon import EVRUN
from tests.support.histograms import HistogramJobs, flat
from tests.support.waiting import eventually


@contextlib.contextmanager
def manager_at(path):
    """Gives a function that returns the next message, or None."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(socket_address(path))

        def heard():
            with contextlib.suppress(BlockingIOError):
                return manager.recv(100, socket.MSG_DONTWAIT)
            return None

        yield heard


@pytest.fixture
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("manager") / "notify")


async def test_ready_when_serving_and_stopping_before_the_drain_ends(start_daemon, path):
    with manager_at(path) as heard:
        daemon = start_daemon(env={"NOTIFY_SOCKET": path})
        assert await eventually(heard) == b"READY=1"
        async with evrun.connect(daemon.address) as client:
            jobs = await HistogramJobs.prepare(client)
            with daemon.device_paused() as firmware:
                assert "NOTIFY_SOCKET" not in firmware.environ()
                job = await jobs.plan.submit([flat(1)])
                await daemon.holds_jobs(1)
                assert heard() is None
                daemon.process.terminate()
                assert await eventually(heard) == b"STOPPING=1"
            await job


def test_a_daemon_that_cannot_listen_is_never_ready(daemon, path):
    with manager_at(path) as heard:
        ended = forks.run(
            [*EVRUN, "serve", f"--listen={daemon.address}"],
            env={**os.environ, "NOTIFY_SOCKET": path},
        )
        assert "another daemon" in ended.stderr
        assert heard() is None


async def test_a_private_daemon_does_not_speak_for_its_owner(path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", path)
    with manager_at(path) as heard:
        async with evrun.local() as client:
            await client.status()
        assert heard() is None


def test_an_abstract_socket_that_appears_late(monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", name := f"@evrun-test-{secrets.token_hex(8)}")
    manager = ServiceManager()
    manager.notify("READY=1")
    with manager_at(name) as heard:
        manager.notify("STOPPING=1")
        assert heard() == b"STOPPING=1"
