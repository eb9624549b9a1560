"""The soft device's processes and its window, with no daemon in front."""

import asyncio
import random

import numpy as np
import psutil
import pytest

from evkernels.admission import Request, admit
from evrun import ops
from evrun.daemon.devices.capabilities import QUERY
from evrun.daemon.devices.device import Completion, Relocation, Submission, run
from evrun.daemon.devices.soft import pool
from evrun.daemon.devices.soft.device import SoftDevice
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.pool import Pool
from tests.support.histograms import COUNTS, IMAGE, PAGE, level_counted
from tests.support.processes import has_ended
from tests.support.waiting import eventually


@pytest.fixture
async def device():
    soft = SoftDevice(1, label="under test")
    await soft.ready()
    yield soft
    await soft.stop()


def processes():
    children = [child for child in psutil.Process().children() if not has_ended(child)]
    return [child for child in children if child.cmdline()[-1:] == ["under test"]]


def discard(block):
    Pool().discard(block, at_once=True)


async def level_in(device, block):
    """Counts the image at the start of the block, which also holds the job's other memory."""
    (step,) = admit(Request(ops.Histogram(), (IMAGE,), (COUNTS,))).steps
    needs = *step.inputs, *step.outputs, *filter(None, [step.workspace])
    places = [Relocation(need.slot, block, PAGE * n) for n, need in enumerate(needs)]
    await run(device, step.descriptor, places)
    return level_counted(block.cpu_bytes(PAGE, COUNTS.nbytes).view(np.int32))


def block_of(level, size=4 * PAGE):
    block = Block(size)
    block.cpu_bytes(0, IMAGE.nbytes).fill(level)
    return block


async def test_each_buffer_is_found_among_many_that_come_and_go(device):
    chance, blocks = random.Random(0), {}
    for level in range(200):
        blocks[level] = block_of(level, chance.choice([4, 9, 2048]) * PAGE)
        if level % 3 == 2:
            discard(blocks.pop(chance.choice(list(blocks))))
        chosen = chance.choice(list(blocks))
        assert await level_in(device, blocks[chosen]) == chosen
    for block in blocks.values():
        discard(block)


async def test_a_full_window_is_emptied_for_the_next_job(device):
    first, second = block_of(1, 3 << 30), block_of(2, 3 << 30)  # sparse, and they stay so
    for block, level in (first, 1), (second, 2), (first, 1):
        assert await level_in(device, block) == level
    discard(first)
    discard(second)


async def test_a_spare_process_ends_when_it_is_idle_and_is_no_restart(device, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.01)
    (first,), done = processes(), asyncio.get_running_loop().create_future()
    first.suspend()
    await eventually(lambda: first.status() == psutil.STATUS_STOPPED)
    job = device.submit(Submission(QUERY, ()), (), done.set_result)
    job.pause()
    await run(device, QUERY, ())
    assert len(processes()) == 2
    await eventually(lambda: processes() == [first])
    first.resume()
    job.resume()
    assert isinstance(await done, Completion)
    assert device.restarts == 0


async def test_stopping_waits_for_a_process_that_was_just_lost(device):
    (process,), done = processes(), asyncio.get_running_loop().create_future()
    process.suspend()
    device.submit(Submission(QUERY, ()), (), done.set_result)
    device.abort("it hung")
    await device.stop()
    assert not psutil.pid_exists(process.pid)
