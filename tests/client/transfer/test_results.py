"""A large result keeps the shared memory that its job wrote, and still owns its bytes."""

import asyncio
import os
import subprocess
import sys

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, DType, Strided, TensorSpec, ops
from evrun.client.transfer import results
from evrun.client.transfer.results import ResultBlock
from evrun.client.transfer.staging import Staging
from tests.support.processes import open_descriptors

CANVAS = TensorSpec((256, 1024, 1), "uint8")
FILL = ops.Preproc(input_format="gray", output_format="gray", destination=(0, 0, 1024, 256))


def pixel(level):
    return np.full((1, 1, 1), level, np.uint8)


async def filled(client, level):
    return (await client.run(FILL, pixel(level), outputs=[CANVAS]))[0]


async def warm_up(client):
    """Gives the client its first block."""
    for _ in range(5):
        await filled(client, 0)


async def lent(client, level):
    await warm_up(client)
    tensor = await filled(client, level)
    assert block_of(tensor)
    return tensor


def block_of(tensor):
    owner = getattr(tensor._storage.base, "base", None)
    return owner if isinstance(owner, ResultBlock) else None


def holds(values, level):
    return bool((np.asarray(values) == level).all())


async def test_a_loop_settles_on_two_blocks_and_sends_nothing_but_its_jobs(near):
    for level in range(12):
        result = await filled(near, level)
    queue, blocks = near._reconnector.latest.queue, []
    first_id = next(queue._ids)
    for level in range(6):
        result = await filled(near, level)
        assert holds(result, level)
        blocks.append(block_of(result))
    assert next(queue._ids) == first_id + 7
    assert all(blocks)
    assert blocks == blocks[:2] * 3


@pytest.mark.parametrize(
    "keep",
    [
        lambda tensor: tensor,
        lambda tensor: np.asarray(tensor)[3:5].T[::-1],
        lambda tensor: memoryview(np.asarray(tensor)[7]),
        np.from_dlpack,
    ],
    ids=["tensor", "view", "memoryview", "dlpack"],
)
async def test_a_block_is_reused_only_once_nothing_refers_to_it(near, keep):
    tensor = await lent(near, 1)
    block, kept = block_of(tensor), keep(tensor)
    del tensor
    for _ in range(6):
        assert block_of(await filled(near, 2)) is not block
    assert holds(kept, 1)
    del kept
    assert block_of(await filled(near, 3)) is block


async def test_a_read_keeps_its_block_too(near):
    tensor = await near.empty(CANVAS)
    kept = await lent(near, 1)
    await tensor.write(kept)
    del kept
    kept = await tensor.read()
    await tensor.write(np.zeros(CANVAS.shape, np.uint8))
    assert block_of(kept)
    assert holds(await tensor.read(), 0)
    assert holds(kept, 1)


async def test_holes_do_not_show_an_earlier_result(near):
    await lent(near, 255)
    sparse = TensorSpec((CANVAS.nbytes // 8,), "float32", Strided((8,)))
    zeros = np.zeros(sparse.shape, DType.BFLOAT16.numpy)
    (tensor,) = await near.run(ops.Cast(), zeros, outputs=[sparse])
    assert block_of(tensor)
    assert not any(tensor.tobytes())


@pytest.mark.parametrize("ending", ["close", "terminate", "kill"])
async def test_it_outlasts_its_session_and_its_daemon(start_daemon, ending):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        values = np.asarray(await lent(client, 7))
        if ending != "close":
            getattr(daemon.process, ending)()
            daemon.process.wait()
    if ending == "close":
        daemon.wait_until_empty()
    assert holds(values, 7)
    values += 1
    assert holds(values, 8)


async def test_a_cancelled_job_keeps_its_block_until_it_has_ended(daemon, near):
    await warm_up(near)
    plan = await near.prepare(FILL, [pixel(0)], [CANVAS])
    (block,) = near._reconnector.latest.queue.staging.results._blocks
    with daemon.device_paused():
        cancelled = await plan.submit([pixel(1)])
        await daemon.holds_jobs(1)
        cancelled.cancel()
        later = await plan.submit([pixel(2)])
    (tensor,) = await later
    assert block_of(tensor) is not block
    assert holds(tensor, 2)
    assert block_of(await filled(near, 3)) is block


async def test_the_block_of_a_job_that_faulted_is_never_reused(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        block = block_of(await lent(client, 1))
        with daemon.device_paused() as firmware:
            doomed = asyncio.create_task(filled(client, 2))
            await daemon.holds_jobs(1)
            firmware.kill()
        with pytest.raises(DeviceFault):
            await doomed
        assert block_of(await lent(client, 3)) is not block


async def test_kept_results_hold_little_and_give_way_to_an_allocation(start_daemon):
    daemon = start_daemon("--session-memory-bytes=8MiB", "--session-buffers=8")
    async with evrun.connect(daemon.address) as client:
        descriptors = open_descriptors()
        kept = [await filled(client, level) for level in range(100)]
        assert sum(map(bool, map(block_of, kept))) == 4
        assert open_descriptors() <= descriptors
        await client.alloc(8 << 20)
    assert all(map(holds, kept, range(100)))


async def test_a_process_has_a_bounded_number_of_blocks(near, monkeypatch):
    monkeypatch.setattr(results, "_MOST_IN_PROCESS", len(results._in_process) + 2)
    kept = []
    for level in range(30):
        kept.append(await filled(near, level))
        if level % 6 == 5:  # the second sweep lets go of the blocks, which the results keep
            near._reconnector.latest.queue.staging.results.sweep()
            near._reconnector.latest.queue.staging.results.sweep()
    assert 2 <= sum(map(bool, map(block_of, kept))) <= results._MOST_IN_PROCESS
    assert not any(map(block_of, kept[-12:]))
    assert all(map(holds, kept, range(30)))


FORKING = """
import asyncio, os, sys
import numpy as np
import evrun

async def main():
    op = evrun.ops.Preproc(input_format="gray", destination=(0, 0, 512, 256))
    canvas = evrun.TensorSpec((256, 512, 3), "uint8")

    async def lent(level):
        for _ in range(8):
            pixel = np.full((1, 1, 1), level, np.uint8)
            values = np.asarray((await client.run(op, pixel, outputs=[canvas]))[0])
        assert not values.base.flags.owndata
        return values

    async with evrun.connect(sys.argv[1]) as client:
        changed, dropped, theirs = await lent(1), await lent(2), await lent(3)
        readable, writable = os.pipe()
        if not (child := os.fork()):
            os.close(writable)
            theirs[...] = 9
            os.read(readable, 1)
            print("child", *map(np.unique, (changed, dropped, theirs)), flush=True)
            os._exit(0)
        changed[...] = 5
        del dropped
        later = [await lent(6) for _ in range(3)]
        os.close(writable)
        os.waitpid(child, 0)
        print("parent", *map(np.unique, (changed, later, theirs)))

asyncio.run(main())
"""


def test_a_fork_and_its_parent_each_have_their_own(daemon):
    env = {**os.environ, "GRPC_ENABLE_FORK_SUPPORT": "0"}  # its handlers can abort the child
    command = [sys.executable, "-c", FORKING, daemon.address]
    printed = subprocess.check_output(command, env=env, text=True)
    assert printed.splitlines() == ["child [1] [2] [9]", "parent [5] [6] [3]"]


@pytest.mark.every_device
async def test_only_a_device_that_takes_memfds_gets_blocks(near, device_name):
    await warm_up(near)
    tensor = await filled(near, 4)
    assert holds(tensor, 4)
    assert bool(block_of(tensor)) == (device_name == "soft")


async def test_an_older_daemon_is_offered_no_block(near, monkeypatch):
    def add_as_from_an_older_daemon(staging, made, mapped, add=Staging.add):
        made.ClearField("adopts_staging")
        return add(staging, made, mapped)

    monkeypatch.setattr(Staging, "add", add_as_from_an_older_daemon)
    await warm_up(near)
    assert not block_of(await filled(near, 4))
