"""Heap that has been freed returns to the host, or stays counted."""

import gc
import weakref

import pytest

from evrun.daemon import heap
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.budget import Account, Budget, Charge, Use
from evrun.errors import ResourceExhausted
from tests.support.waiting import eventually

MIB = 1 << 20


@pytest.fixture
def account(monkeypatch):
    monkeypatch.setattr(heap, "_TRIM_SECONDS", 0.01)
    monkeypatch.setattr(heap, "_COLLECT_SECONDS", 0)
    budget = Budget(512 * MIB)
    with heap.managed_heap(Allocator(budget, 1)):
        yield Account(budget, budget.limit, budget.limit)


async def test_heap_between_live_objects_is_not_spent_twice(account, monkeypatch):
    def fits(nbytes):
        try:
            Charge(account, Use.BUFFERS, nbytes).release()
        except ResourceExhausted:
            return False
        return True

    monkeypatch.setattr(heap, "_UNCOUNTED_BYTES", heap._trim_and_measure() + 8 * MIB)
    with Charge(account, Use.PLANS, 64 * MIB):
        objects = [bytes(400) for _ in range(150_000)]
        survivors = objects[::1000]
        del objects
    await eventually(lambda: not fits(480 * MIB))
    assert fits(440 * MIB)
    survivors.clear()
    await eventually(lambda: fits(512 * MIB))


async def test_cycles_that_were_hidden_from_the_collector_are_freed_later(account, monkeypatch):
    class Node:
        pass

    monkeypatch.setattr(heap, "_LONG_COLLECTION_SECONDS", -1)
    node = Node()
    node.parts = [object() for _ in range(300_000)]
    node.itself, alive = node, weakref.ref(node)
    with Charge(account, Use.PLANS, 64 * MIB):
        await eventually(lambda: not any(tracked is alive() for tracked in gc.get_objects()))
        del node
        gc.collect()
        assert alive()
    await eventually(lambda: not alive())
