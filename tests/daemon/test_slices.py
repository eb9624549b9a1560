"""Long computations take turns on the loop, and end when they are cancelled."""

import asyncio
import gc
import threading
import weakref

import pytest

from evkernels.pacing import checkpoint
from evrun.daemon import slices
from evrun.daemon.slices import run_in_slices
from evrun.daemon.turns import Share, Turns
from evrun.errors import InvalidRequest, ResourceExhausted
from tests.support.waiting import eventually


class Endless:
    """A computation that only a cancel ends."""

    def __init__(self, turns):
        self.thread, self.steps, self.has_ended = None, 0, False
        share = Share(turns)
        self.task = asyncio.create_task(share.metered(run_in_slices, self.compute, share))

    def compute(self):
        self.thread = threading.current_thread()
        try:
            while True:
                self.steps += 1
                checkpoint()
        finally:
            self.has_ended = True

    async def started(self):
        await eventually(lambda: self.steps)
        return self


async def test_a_short_computation_ends_beside_endless_ones():
    turns = Turns()
    others = [await Endless(turns).started() for _ in range(8)]
    share = Share(turns)
    assert await share.metered(run_in_slices, lambda: 7, share) == 7
    before = {other: other.steps for other in others}
    await eventually(lambda: all(other.steps > steps for other, steps in before.items()))
    for other in others:
        assert other.task.cancel()
    await asyncio.wait([other.task for other in others])


@pytest.mark.parametrize("cancels", [1, 2, 5])
async def test_a_cancel_takes_effect_once_the_computation_has_ended(cancels):
    endless = await Endless(Turns()).started()
    for _ in range(cancels):
        endless.task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await endless.task
    assert endless.has_ended
    endless.thread.join()


async def test_the_loop_goes_on_beside_a_computation_without_checkpoints():
    started, may_end = threading.Event(), threading.Event()
    task = asyncio.create_task(
        run_in_slices(lambda: (started.set(), may_end.wait()), Share(Turns()))
    )
    await eventually(started.is_set)
    task.cancel()
    for _ in range(5):
        await asyncio.sleep(0)
    assert not task.done()
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_coroutine_that_is_closed_ends_its_thread():
    """As when the loop stops first."""
    threads = []

    def compute():
        threads.append(threading.current_thread())
        while True:
            checkpoint()

    coroutine = run_in_slices(compute, Share(Turns()))
    while not threads:
        await asyncio.wait([coroutine.send(None)])
    coroutine.send(None)
    coroutine.close()
    threads[0].join(10)
    assert not threads[0].is_alive()


async def test_an_error_reaches_the_caller_and_leaves_no_cycle():
    held = []

    def compute():
        large = set()
        held.extend([weakref.ref(large), threading.current_thread()])
        raise InvalidRequest("x", "is wrong")

    gc.disable()
    try:
        try:
            await run_in_slices(compute, Share(Turns()))
        except InvalidRequest as error:
            held.append(str(error))
        held[1].join()
        assert (held[0](), held[2]) == (None, "x: is wrong")
    finally:
        gc.enable()


async def test_a_shortage_of_threads_is_a_refusal(monkeypatch):
    def fail(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(slices.threading.Thread, "start", fail)
        with pytest.raises(ResourceExhausted, match=r"^threads: "):
            await run_in_slices(int, Share(Turns()))
