"""Long work on memory is shared between clients, and memory returns before more is taken."""

import asyncio
import contextlib
import os
import threading

import numpy as np
import pytest

import evrun
from evrun import Strided, TensorSpec
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.budget import Account, Budget
from evrun.daemon.memory.bulk import PIECE_BYTES, InPieces, run_in_bulk, slices

MIB = 1 << 20


def account(budget=None):
    return Account(budget or Budget(1 << 30), 1 << 30, 0, allowance=1 << 30)


@contextlib.contextmanager
def thread_held(nbytes=1):
    """Occupies the thread that takes an action of this size."""
    began, may_end = threading.Event(), threading.Event()
    run_in_bulk(account(), lambda: (began.set(), may_end.wait()), nbytes)
    began.wait()
    try:
        yield
    finally:
        may_end.set()


def logged(log, name, nbytes):
    pieces = (log.append(name) for _ in slices(nbytes))
    return InPieces(pieces, nbytes)


async def test_a_small_task_does_not_wait_for_sixty_large_ones():
    log, sizes = [], {**dict.fromkeys(range(60), 100 * MIB), "light": 6 * MIB}
    with thread_held():
        tasks = [run_in_bulk(account(), logged(log, name, n), n) for name, n in sizes.items()]
    await asyncio.gather(*tasks)
    assert log[:5].count("light") == 3
    assert max(log[: 60 * 25].count(name) for name in range(60)) < 50


async def test_small_tasks_do_not_starve_a_large_one():
    log, flooder = [], account()
    with thread_held():
        tasks = [run_in_bulk(flooder, logged(log, "small", 1), 1) for _ in range(500)]
        tasks.append(run_in_bulk(account(), logged(log, "large", 100 * MIB), 100 * MIB))
    await asyncio.gather(*tasks)
    assert log[:201].count("large") == 100 * MIB // PIECE_BYTES


async def test_a_long_action_that_has_no_pieces_holds_up_no_short_one():
    with thread_held(64 * MIB), thread_held(512 * MIB):
        assert await run_in_bulk(account(), lambda: "done", 6 * MIB) == "done"
        with pytest.raises(ZeroDivisionError):
            await run_in_bulk(account(), lambda: 1 / 0, 6 * MIB)


async def test_pages_that_wait_to_be_closed_return_before_more_are_taken(monkeypatch):
    allocator = Allocator(Budget(32 * MIB), 100)
    owner, files, resident = account(allocator.budget), [], []
    committing = Block.committing

    def watched(block):
        files.append(os.dup(block.fd))
        for _ in committing(block):
            resident.append(sum(512 * os.fstat(fd).st_blocks for fd in files))
            yield

    monkeypatch.setattr(Block, "committing", watched)
    buffer = await allocator.allocate_for(32 * MIB, owner)
    with thread_held():
        buffer.free()
        allocating = asyncio.gather(*(allocator.allocate_for(n * MIB, owner) for n in (1, 30)))
        await asyncio.sleep(0)  # lets them evict the first block, and join the queue
    for buffer in await allocating:
        buffer.free()
    allocator.pool.evict_all()
    for fd in files:
        os.close(fd)
    assert max(resident) <= 32 * MIB + PIECE_BYTES


async def test_a_large_pool_is_not_closed_on_the_event_loop():
    allocator = Allocator(Budget(1 << 30), 1000)
    owner = account(allocator.budget)
    for buffer in [await allocator.allocate_for(MIB, owner) for _ in range(32)]:
        buffer.free()
    with thread_held():
        allocator.evict_to_fit(1 << 30)
        assert allocator.pool.closing_bytes >= 16 * MIB
    assert await allocator.pool.wait_for_closing()
    assert not allocator.pool.closing_bytes


@pytest.mark.parametrize(
    ("shape", "strides"), [((700, 500, 3), (2048, 4, 1)), ((3, 1, 5), (1, 0, 1 << 20))]
)
async def test_a_large_strided_write_stores_every_element_and_no_hole(daemon, shape, strides):
    spec = TensorSpec(shape, "uint8", Strided(strides))
    values = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        buffer = await client.alloc(spec.nbytes)
        await buffer.tensor(spec).write(values)
        stored = np.asarray(await buffer.tensor(TensorSpec((spec.nbytes,), "uint8")).read())
    assert np.array_equal(np.lib.stride_tricks.as_strided(stored, shape, strides), values)
    assert np.count_nonzero(stored) == values.size
