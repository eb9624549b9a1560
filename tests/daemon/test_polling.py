"""When the daemon stays awake between events, and that it goes to sleep again."""

import selectors

import numpy as np
import psutil
import pytest

import evrun
from evrun import ops
from evrun.daemon import polling
from tests.support.waiting import eventually

POLL = 0.001
TICK = POLL / 8


class Host:
    """A clock that runs only while the selector sleeps or yields, and one source of events."""

    def __init__(self, monkeypatch):
        self.now = self.event_at = self.polled = 0
        self.yield_takes = TICK
        monkeypatch.setattr(polling, "monotonic", lambda: self.now)
        monkeypatch.setattr(polling, "sched_yield", self._yield)

        class Kernel(selectors.DefaultSelector):
            select = self._select

        class Selector(polling.PollingSelector, Kernel):
            pass

        self.selector = Selector()
        self.selector.poll_seconds = POLL

    def polled_for(self, *waits, timeout=None):
        """The seconds spent awake during these waits."""
        self.polled = 0
        for seconds in waits:
            self.event_at = self.now + seconds
            self.ready = self.selector.select(timeout)
        return self.polled

    def _yield(self):
        self.now += self.yield_takes
        self.polled += self.yield_takes

    def _select(self, timeout):
        left = max(0, self.event_at - self.now)
        self.now += left if timeout is None else min(left, max(0, timeout))
        return ["event"] if self.now >= self.event_at - 1e-9 else []


@pytest.fixture
def host(monkeypatch):
    made = Host(monkeypatch)
    with made.selector:
        yield made


def test_a_camera_costs_no_polling(host):
    assert host.polled_for(*[2 * TICK, 0.033] * 30) == 0


def test_calls_that_come_back_to_back_are_polled_for_until_one_is_late(host):
    assert host.polled_for(*[2 * TICK] * 4) == 0
    assert host.polled_for(2 * TICK, 3 * TICK) == pytest.approx(5 * TICK)
    assert host.polled_for(60) == pytest.approx(POLL, abs=TICK * 1.01)
    assert host.ready
    assert host.polled_for(60, 2 * TICK, 60) == 0


@pytest.mark.parametrize("timeout", [0, 2 * TICK, 5 * POLL])
def test_polling_delays_no_timer(host, timeout):
    host.polled_for(*[TICK] * 4)
    start = host.now
    host.polled_for(60, timeout=timeout)
    assert not host.ready
    assert host.now - start == pytest.approx(timeout)


def test_it_sleeps_for_a_while_once_other_work_has_kept_its_core(host):
    host.polled_for(*[TICK] * 4)
    host.yield_takes = 3 * POLL
    host.polled_for(TICK)
    host.yield_takes = TICK
    assert host.polled_for(*[POLL / 2] * 400) == 0
    assert host.polled_for(*[POLL / 2] * 400) > 0


def test_zero_turns_it_off(host):
    host.selector.poll_seconds = 0
    assert host.polled_for(*[TICK] * 20) == 0


@pytest.mark.parametrize("microseconds", ["0", "10000"])
async def test_the_daemon_and_its_firmware_sleep_after_a_burst(start_daemon, microseconds):
    daemon = start_daemon("--poll-microseconds", microseconds)
    processes = [psutil.Process(daemon.process.pid), daemon.firmware()]
    assert microseconds in daemon.firmware().cmdline()[3:]
    async with evrun.connect(daemon.address) as client:
        for level in range(50):
            (counts,) = await client.run(ops.Histogram(), np.full((4, 4, 1), level, np.uint8))
            assert np.asarray(counts).ravel()[level] == 16
        await eventually(lambda: all(p.status() == psutil.STATUS_SLEEPING for p in processes))
