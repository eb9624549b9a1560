import concurrent.futures
import inspect
import select
import subprocess
import sys

import numpy as np
import pytest

import evrun
from evrun import TensorSpec, ops
from evrun.client import shared_loop
from evrun.client.blocking import block
from evrun.client.connection.commands import Deadline
from evrun.media import ModelInput
from reference.histogram import counts_of
from tests.support.histograms import COUNTS, IMAGE, flat, level_counted
from tests.support.images import noise
from tests.support.waiting import eventually_sync


@pytest.fixture
def client(daemon):
    with evrun.sync.connect(daemon.address) as connected:
        yield connected


@pytest.mark.parametrize("name", ["Buffer", "Client", "DeviceTensor", "Job", "Plan"])
def test_the_twins_have_the_same_methods(name):
    def surface(cls):
        return {
            member: list(inspect.signature(value).parameters) if callable(value) else None
            for member, value in inspect.getmembers(cls)
            if not member.startswith("_")
        }

    blocking = surface(getattr(evrun.sync, name))
    if name == "Job":
        del blocking["result"]  # in place of `await`
    assert blocking == surface(getattr(evrun, name))


def test_prepare_and_submit(client):
    image = noise((30, 40, 1))
    source = client.alloc(2000).tensor(TensorSpec(image.shape, "uint8"), offset=3)
    plan = client.prepare(ops.Histogram(), [source])
    counts = client.empty(plan.outputs[0])
    source.write(image)
    job = plan.submit([source], outputs := [counts])
    outputs[0] = source  # the list is the caller's to reuse
    assert job.result()["counts"] is counts
    assert np.array_equal(counts.read(), counts_of(image))
    assert np.array_equal(client.run(ops.Histogram(), image=source)[0], counts_of(image))
    for owned in (source.buffer, counts, plan):
        owned.free()
    assert client.status().allocated_bytes == 0
    with pytest.raises(evrun.InvalidRequest, match="no buffer"):
        counts.read()


def test_threads_share_a_client(client):
    images = [noise((9, 9, 1), seed) for seed in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda image: client.run(ops.Histogram(), image)[0], images)
    assert np.array_equal(list(results), counts_of(np.array(images)))


def test_cancel_and_timeout(client, daemon):
    image = noise((9, 9, 1))
    plan = client.prepare(ops.Histogram(), [image])
    plan.submit([image]).result()
    with daemon.device_paused():
        job = plan.submit([image])
        assert not job.done()
        job.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            job.result()
        with pytest.raises(evrun.DeadlineExceeded):
            client.run(ops.Histogram(), image, timeout=0.01)


async def test_it_works_inside_a_running_loop_as_in_a_notebook(client):
    image = noise((9, 9, 1))
    assert np.array_equal(client.run(ops.Histogram(), image)[0], counts_of(image))


@pytest.fixture
def lasting_loan(client, monkeypatch):
    """No timer steps in for a caller: only its own reading, or being woken, can end its wait."""
    loop = shared_loop.shared_loop()
    eventually_sync(lambda: not loop._next_look)
    monkeypatch.setattr(shared_loop, "_LOAN_SECONDS", 3600)
    monkeypatch.setattr(shared_loop, "_NAP_SECONDS", 3600)
    yield loop
    monkeypatch.undo()
    loop.loop.call_soon_threadsafe(loop._take_back_unused)


def test_calls_for_each_frame_leave_the_loop_asleep(client, lasting_loan, monkeypatch):
    image, counts = client.empty(IMAGE), client.empty(COUNTS)
    plan, passes, asleep = client.prepare(ops.Histogram(), [image]), [], lasting_loan.asleep
    model = ModelInput((4, 4), "stretch", dtype="uint8")
    monkeypatch.setattr(lasting_loan, "asleep", lambda limit: passes.append(1) or asleep(limit))
    for level in range(50):
        image.write(flat(level))
        plan.submit([image], [counts], timeout=100).result()
        assert level_counted(counts.read()) == level
        with counts.map() as array:
            assert level_counted(array) == level
        assert level_counted(client.run(ops.Histogram(), flat(level))[0]) == level
        assert np.all(model.preprocess_sync(client, image).array == level)
    assert len(passes) < 10


def test_waiting_threads_and_tasks_wake_each_other(client, lasting_loan):
    def count(level):
        if level % 50 == 49:
            return level_counted(block(client._inner.run(ops.Histogram(), flat(level)))[0])
        return level_counted(client.run(ops.Histogram(), flat(level))[0])

    with concurrent.futures.ThreadPoolExecutor(5) as threads:
        assert list(threads.map(count, range(256))) == list(range(256))


@pytest.mark.parametrize("end", ["cancel", "timeout", "close"])
def test_a_thread_that_is_reading_hears_of_other_ends(client, daemon, lasting_loan, end):
    plan = client.prepare(ops.Histogram(), [image := client.empty(IMAGE)])
    errors = {"cancel": concurrent.futures.CancelledError, "timeout": evrun.DeadlineExceeded}
    with daemon.device_paused(), concurrent.futures.ThreadPoolExecutor(1) as thread:
        job = plan.submit([image], timeout=0.05 if end == "timeout" else None)
        waiting = thread.submit(job.result)
        if end != "timeout":
            eventually_sync(lambda: lasting_loan._sleepers)
            (job.cancel if end == "cancel" else client.close)()
        assert isinstance(waiting.exception(), errors.get(end, evrun.Unavailable))


def test_a_reply_that_nobody_has_read_still_counts(client, daemon, lasting_loan):
    plan = client.prepare(ops.Histogram(), [IMAGE])
    eventually_sync(plan.submit([flat(1)]).done)

    def answered(job):
        channel = client._inner._reconnector.latest.transport
        eventually_sync(lambda: job._inner.done() or select.select([channel.fd], [], [], 0)[0])
        return job

    (job := answered(plan.submit([flat(2)]))).cancel()
    assert level_counted(job.result()[0]) == 2
    pending = (job := answered(plan.submit([flat(3)], timeout=100)))._inner._pending
    expire, deadline = job._inner._queue._expire, Deadline(0)
    loop = lasting_loan.loop
    loop.call_soon_threadsafe(loop.call_later, 0, expire, pending, deadline)
    eventually_sync(job._inner.done)
    assert level_counted(job.result()[0]) == 3


def test_credits_return_with_nobody_waiting(client):
    plan, queue = client.prepare(ops.Histogram(), [IMAGE]), client._inner._reconnector.latest.queue
    jobs = [plan.submit([flat(1)]) for _ in range(queue._credits.commands + 10)]
    eventually_sync(lambda: not queue._credits.commands_held)
    assert all(job._inner.done() for job in jobs)
    loop = shared_loop.shared_loop()
    eventually_sync(lambda: not (loop._lent or loop._next_look), "an idle client to need no timer")


def test_a_call_from_within_a_call_is_refused(client):
    class Lazy:
        def __array__(self, *_, **__):
            return np.asarray(client.empty(IMAGE).read())

    with pytest.raises(evrun.InvalidRequest, match="within one of its own calls"):
        client.run(ops.Histogram(), Lazy())
    assert level_counted(client.run(ops.Histogram(), flat(1))[0]) == 1


def test_a_finaliser_may_free_and_close_during_a_call(client, daemon):
    class Collected:
        def __array__(self, *_, **__):
            buffer.free()
            other.close()
            return flat(1)

    buffer, other = client.alloc(1 << 20), evrun.sync.connect(daemon.address)
    assert level_counted(client.run(ops.Histogram(), Collected())[0]) == 1
    eventually_sync(lambda: other._inner._reconnector.latest.queue.ended)
    eventually_sync(lambda: not client.status().allocated_bytes)


ENDING = """
import atexit, sys, threading, evrun
from evrun import Unavailable

def unfinished():
    with evrun.sync.connect(sys.argv[1]) as client:
        with client.empty(evrun.TensorSpec((1,), "uint8")).map():
            try:
                yield
            finally:
                try:
                    client.alloc(1)
                except Unavailable as error:
                    print(error)

def outlast_the_main_thread():
    threading.main_thread().join()
    private.close()
    print("closed")

next(generator := unfinished())
private = evrun.sync.local()
threading.Thread(target=outlast_the_main_thread).start()
atexit.register(evrun.sync.connect(sys.argv[1]).close)
"""


def test_a_client_may_be_closed_at_any_stage_of_the_exit(daemon):
    command = [sys.executable, "-c", ENDING, daemon.address]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert (ended.stdout, ended.stderr) == ("closed\nthe program is exiting\n", "")
