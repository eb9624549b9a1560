"""However a session ends, it is freed at once. A busy daemon hides cycles from the collector."""

import signal
import sys

import grpc
import pytest

import evrun
from evrun.wire.channel import FRAME_LENGTH
from evrun.wire.session_stream import MAX_SESSION_MESSAGE
from tests.support.histograms import HistogramJobs, flat
from tests.support.raw_session import RawSession
from tests.support.waiting import eventually, eventually_sync

UNCOLLECTED = """
import gc, os, signal
from evrun.cli import main
from evrun.daemon.session.session import Session

def count(*_):
    sessions = sum(type(each) is Session for each in gc.get_objects())
    os.write(2, b'{"event": "counted", "sessions": %d}\\n' % sessions)

gc.disable()
signal.signal(signal.SIGUSR2, count)
main()
"""


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(command=[sys.executable, "-c", UNCOLLECTED])


def sessions_in_memory(daemon):
    before = len(daemon.events("counted"))
    daemon.process.send_signal(signal.SIGUSR2)
    return eventually_sync(lambda: daemon.events("counted")[before:])[0]["sessions"]


def test_a_session_that_the_client_ends_is_freed(daemon):
    with RawSession(daemon.stub, "channel") as finished, RawSession(daemon.stub) as dropped:
        finished.allocate(1024)
        dropped.allocate(1024)
        assert sessions_in_memory(daemon) == 2
        finished.finish_sending()
        assert finished.reply() is None
    eventually_sync(lambda: sessions_in_memory(daemon) == 0)


@pytest.mark.parametrize("size", [100, MAX_SESSION_MESSAGE + 1], ids=["cut short", "too large"])
def test_a_session_that_ends_with_an_error_is_freed(daemon, size):
    with RawSession(daemon.stub, "channel") as session:
        session.channel.sendall(FRAME_LENGTH.pack(size))
        session.finish_sending()
        with pytest.raises(grpc.RpcError):
            session.reply()
    eventually_sync(lambda: sessions_in_memory(daemon) == 0)


async def test_a_session_that_is_expelled_is_freed(daemon):
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        for _ in range(3):
            with daemon.device_paused() as firmware:
                job = await jobs.plan.submit([flat(1)])
                await daemon.holds_jobs(1)
                firmware.kill()
            with pytest.raises(evrun.DeviceFault):
                await job
        await eventually(lambda: any(e["expelled"] for e in daemon.events("session closed")))
    await eventually(lambda: sessions_in_memory(daemon) == 0)
