"""The order of work, against a model that compares every span with every other."""

import asyncio
import gc
import itertools
import random
import tracemalloc
import weakref

import pytest

from evrun import Error
from evrun.daemon.executor import lanes
from evrun.daemon.executor import timeline as timeline_module
from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.memory import accesses
from evrun.daemon.memory.buffer import View
from tests.support.buffers import bare_buffer, counting_lines


@pytest.fixture
def _no_pauses(monkeypatch):
    monkeypatch.setattr(lanes, "monotonic", lambda: 0)


@pytest.fixture
def _ticking(monkeypatch):
    """Each step of a chore takes 50 microseconds."""
    monkeypatch.setattr(lanes, "monotonic", itertools.count(step=50e-6).__next__)


def units(views):
    """The bytes that they touch, or the cache lines of a dma-buf."""
    return {
        (view.buffer, at // (64 if view.buffer.block.needs_sync else 1))
        for view in views
        for at in range(view.offset, view.end)
    }


class Rig:
    def __init__(self, seed):
        self.random, self.timeline = random.Random(seed), Timeline()
        self.buffers = [bare_buffer(), bare_buffer(needs_sync=True)]
        self.waits_for, self.touched, self.running = {}, {}, []

    def views(self):
        pick = self.random
        return [
            View(pick.choice(self.buffers), pick.randrange(400), pick.choice([0, 1, 8, 8, 30, 200]))
            for _ in range(pick.choice([0, 1, 1, 2, 6]))
        ]

    def accept(self):
        work = Work(self.views(), self.views())
        read, written = units(work.reads), units(work.writes)
        self.waits_for[work] = {
            other
            for other, (its_read, its_written) in self.touched.items()
            if written & its_read or written & its_written or read & its_written
        }
        self.touched[work] = read, written
        work.when_retired(lambda: self.touched.pop(work))
        self.timeline.accept(work, self.start)

    def start(self, work):
        assert all(other.has_retired for other in self.waits_for.pop(work))
        self.running.append(work)

    def retire(self):
        self.timeline.retire(self.running.pop(self.random.randrange(len(self.running))), None)


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("seed", range(3))
def test_a_short_queue_waits_only_for_its_conflicts(seed):
    rig = Rig(seed)
    for _ in range(400):
        is_full = len(rig.touched) >= 10
        (rig.retire if rig.running and (is_full or rig.random.random() < 0.4) else rig.accept)()
        for earlier in rig.waits_for.values():
            assert not all(other.has_retired for other in earlier)


@pytest.mark.usefixtures("_ticking")
@pytest.mark.parametrize("limit", ["_MOST_COMPARED", "_MOST_BLOCKERS", "_MOST_LISTED"])
@pytest.mark.parametrize("seed", [0, 3])
async def test_a_long_queue_keeps_its_order_and_ends(monkeypatch, limit, seed):
    monkeypatch.setattr(accesses, limit, 3)
    monkeypatch.setattr(timeline_module, "_FEW_LEASES", 4)  # so that much is done in pieces
    rig = Rig(seed)
    for step in range(600):
        wants_more = rig.random.random() < (0.7 if step % 200 < 100 else 0.1)
        (rig.accept if wants_more or not rig.running else rig.retire)()
        for _ in range(rig.random.randrange(2 + 2 * seed)):
            await asyncio.sleep(0)
    for _ in range(10_000):
        if rig.running:
            rig.retire()
        elif rig.touched:
            await asyncio.sleep(0)
    assert not rig.touched
    assert not any(b._leases or b.reads.count or b.writes.count for b in rig.buffers)


# Each gives the offset and size of the nth of `count` spans.
SHAPES = {
    "same": lambda n, count: (0, 8 * count),
    "ring": lambda n, count: (8 * n, 8),
    "staggered": lambda n, count: (8 * n, 4 * count),
    "shrinking": lambda n, count: (4 * n, 8 * (count - n)),
}


def queue_up(timeline, buffer, shapes, count, start):
    for shape, is_write in shapes:
        for n in range(count):
            views = [View(buffer, *SHAPES[shape](n, count))]
            timeline.accept(Work((), views) if is_write else Work(views, ()), start)


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize(
    ("reads", "writes"),
    [("same", "same"), ("same", "ring"), ("ring", "staggered"), ("staggered", "shrinking")],
)
def test_the_cost_of_a_span_does_not_grow_with_the_queue(reads, writes):
    def lines_per_span(count):
        timeline, running = Timeline(), []
        with counting_lines() as counted:
            shapes = [(reads, False), (writes, True), (reads, False)]
            queue_up(timeline, bare_buffer(), shapes, count, running.append)
            for _ in range(3 * count):
                timeline.retire(running.pop(), None)
        return counted.lines / count

    assert lines_per_span(400) < 1.25 * lines_per_span(100)


@pytest.mark.usefixtures("_no_pauses")
@pytest.mark.parametrize("shape", SHAPES)
def test_queued_work_takes_less_memory_than_a_mark_of_one_span_pays(shape):
    timeline, buffer = Timeline(), bare_buffer()
    tracemalloc.start()
    try:
        shapes = [("same", False), ("staggered", True), (shape, True)]
        queue_up(timeline, buffer, shapes, 300, id)
        assert tracemalloc.get_traced_memory()[0] < 900 * 1024
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("_no_pauses")
def test_a_long_ring_waits_only_for_the_slot_that_it_needs():
    timeline, ring, running = Timeline(), bare_buffer(), []
    timeline.accept(Work((), [View(ring, 0, 8000)]), running.append)
    queue_up(timeline, ring, [("ring", True)], 10, running.append)
    for _ in range(8):  # the wide write is long gone
        timeline.retire(running.pop(0), None)
    queue_up(timeline, ring, [("ring", True)], 1000, running.append)
    timeline.accept(read := Work([View(ring, 8 * 900, 8)], ()), running.append)
    timeline.retire(next(w for w in running if w.writes[0].offset == 8 * 900), None)
    assert running[-1] is read


@pytest.mark.usefixtures("_ticking")
async def test_cascades_take_turns_and_delay_no_other_session():
    timeline, heads, failed = Timeline(), [], []
    for session in range(64):
        views = [View(bare_buffer(session), 0, 8)]
        timeline.accept(Work((), views), heads.append)
        for _ in range(100):
            timeline.accept(mark := Work((), views, fails_with=Error("refused")), heads.append)
            mark.when_retired(lambda: failed.append(None))
    for head in heads:
        timeline.retire(head, None)
    assert len(failed) < 64 * 10

    views, light = [View(bare_buffer("light"), 0, 8)], []
    for _ in range(2):
        timeline.accept(Work((), views), light.append)
    timeline.retire(light[0], None)
    assert len(light) == 2

    while (before := len(failed)) < 6400:
        await asyncio.sleep(0)
        assert len(failed) - before <= 12


@pytest.mark.usefixtures("_no_pauses")
def test_retired_work_is_freed_without_a_collection():
    class Watched(Work):
        pass

    timeline, views, running, alive = Timeline(), [View(bare_buffer(), 0, 8)], [], weakref.WeakSet()
    gc.disable()
    try:
        for is_write in [False] * 40 + [True] * 40:
            alive.add(work := Watched((), views) if is_write else Watched(views, ()))
            timeline.accept(work, lambda _, work=work: running.append(work))
        del work
        for left in reversed(range(80)):
            timeline.retire(running.pop(), None)
            assert len(alive) == left
    finally:
        gc.enable()
