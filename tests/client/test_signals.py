"""Signal handlers may run, and raise, at any moment of a blocking call."""

import contextlib
import ctypes
import gc
import random
import signal
import sys
import time
import traceback
from collections import Counter

import numpy as np
import pytest

import evrun
from evrun import ops
from evrun.client.shared_loop import SharedLoop, shared_loop
from tests.support.histograms import COUNTS, IMAGE, flat, level_counted
from tests.support.signals import ctrl_c_when, handling, kernel_timer, libc, signal_when
from tests.support.waiting import eventually_sync

HISTOGRAM = ops.Histogram()


class Storm:
    """Interrupts each call that it is given, at a random moment and then again and again."""

    def __init__(self, error):
        self.error, self.landed = error, Counter()
        self._seconds, self._random = {}, random.Random(0)

    def handle(self, *_):
        stack = traceback.walk_stack(sys._getframe())
        if any(frame.f_code is self._exposed.__code__ for frame, _ in stack):
            raise self.error

    def attempt(self, set_timer, call, *arguments):
        """Whether the call returned."""
        started, usual = time.perf_counter(), self._seconds.get(call, 0) * 1e6
        try:
            self._exposed(set_timer, min(self._random.uniform(0, 2 * usual), 1e5), call, arguments)
        except self.error:
            self.landed[call] += 1
            self._seconds[call] *= 1.1  # so that some always finish
            return False
        finally:
            set_timer(0, 0)
        self._seconds[call] = min(time.perf_counter() - started, 0.8 * usual / 1e6 or 1)
        return True

    def _exposed(self, set_timer, delay, call, arguments):
        set_timer(delay, self._random.uniform(100, 500))
        call(*arguments)


@pytest.mark.parametrize(
    ("number", "error", "shared_memory", "rounds"),
    [
        (signal.SIGINT, KeyboardInterrupt, True, 120),
        (signal.SIGINT, KeyboardInterrupt, False, 30),
        (signal.SIGRTMIN, SystemExit, True, 30),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in finalisers
def test_an_interrupt_at_any_moment_leaves_the_client_whole(
    daemon, number, error, shared_memory, rounds
):
    def run(level):
        assert level_counted(client.run(HISTOGRAM, flat(level), timeout=100)[0]) == level

    def submit(level):
        jobs = [plan.submit([flat(level)]), plan.submit([flat(level)], [counts])]
        assert level_counted(jobs[0].result()[0]) == level
        jobs[1].result()
        assert level_counted(counts.read()) == level

    def write(level):
        image.write(flat(level))
        assert np.array_equal(image.read(), flat(level))

    def map_(level):
        with image.map() as array:
            array[...] = level

    def make(_):
        made.append(client.empty(IMAGE))
        made.append(client.prepare(HISTOGRAM, [IMAGE]))

    storm, made = Storm(error), []
    calls = (run, submit, write, map_, make)
    with (
        evrun.sync.connect(daemon.address, shared_memory=shared_memory) as client,
        handling(number, storm.handle),
        kernel_timer(number) as set_timer,
    ):
        plan = client.prepare(HISTOGRAM, [IMAGE])
        image, counts = client.empty(IMAGE), client.empty(COUNTS)
        for level in range(rounds):
            for call in calls:
                storm.attempt(set_timer, call, level)
                assert signal.getsignal(number) == storm.handle
                try:
                    image.write(flat(255))  # which an open map would refuse
                except evrun.InvalidRequest:
                    # Python's own `with` can be interrupted, which leaves a map to the collector.
                    gc.collect()
                    image.write(flat(255))
            assert level_counted(plan.submit([image]).result()[0]) == 255
            while made:
                made.pop().free()

        def holdings():
            session = client.status().sessions[-1]
            return session.buffers - len(staging._arenas), session.plans

        staging = client._inner._reconnector.latest.queue.staging
        eventually_sync(lambda: holdings() == (2, 1), "only the first tensors and plan to be left")
    assert all(rounds // 10 < storm.landed[call] < rounds for call in calls), storm.landed


def test_ctrl_c_inside_the_queue_waits_and_then_cancels_the_job(daemon, monkeypatch):
    with evrun.sync.connect(daemon.address) as client:
        counts, outbox = client.empty(COUNTS), client._inner._reconnector.latest.transport.outbox
        plan = client.prepare(HISTOGRAM, [image := client.empty(IMAGE)])

        def interrupted(*command):
            monkeypatch.undo()
            outbox.put(*command)
            signal.raise_signal(signal.SIGUSR1)

        with daemon.device_paused(), handling(signal.SIGUSR1, signal.default_int_handler):
            for _ in range(8):  # more than the device takes at once
                plan.submit([image])
            monkeypatch.setattr(outbox, "put", interrupted)
            with pytest.raises(KeyboardInterrupt):
                plan.submit([image], [counts])
            client.alloc(0)  # the daemon has heard the cancel
        with pytest.raises(evrun.DeviceFault, match="cancelled"):
            counts.read()


def test_ctrl_c_ends_the_wait_for_a_job(daemon):
    with evrun.sync.connect(daemon.address) as client:
        plan = client.prepare(HISTOGRAM, [IMAGE])
        with daemon.device_paused():
            job = plan.submit([flat(1)])
            with ctrl_c_when(lambda: shared_loop()._sleepers):
                job.result()
            assert job.done()


def test_a_handler_may_use_the_client_that_it_interrupts(daemon):
    def handle(*_):
        client.alloc(1).free()
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        client.close()

    with (
        evrun.sync.connect(daemon.address) as client,
        daemon.device_paused(),
        signal_when(lambda: daemon.status().jobs_in_flight, handle),
    ):
        with pytest.raises(evrun.Unavailable, match="the client is closed"):
            client.run(HISTOGRAM, flat(1))
        assert signal.getsignal(signal.SIGUSR1) == signal.SIG_IGN


def test_a_call_keeps_a_c_librarys_handler_in_front_of_pythons(daemon, monkeypatch):
    def note(*arguments):
        seen.append(ctypes.pythonapi.PyOS_getsig(signal.SIGUSR1))
        return run(*arguments)

    seen, run = [], SharedLoop._run_here
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(evrun.sync.connect(daemon.address))
        stack.enter_context(handling(signal.SIGUSR1, signal.default_int_handler))
        libc.signal(signal.SIGUSR1, libc.getpid)
        theirs = ctypes.pythonapi.PyOS_getsig(signal.SIGUSR1)
        monkeypatch.setattr(SharedLoop, "_run_here", note)
        client.run(HISTOGRAM, flat(1))
        assert [*seen, ctypes.pythonapi.PyOS_getsig(signal.SIGUSR1)] == [theirs] * 2
