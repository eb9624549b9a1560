"""Quotas and limits."""

import asyncio
import sys

import grpc
import numpy as np
import pytest

import evrun
from evrun import ResourceExhausted, TensorSpec, ops
from reference.histogram import counts_of
from tests.daemon.rpc.test_execute import histogram
from tests.support.daemon import EVRUN, Daemon
from tests.support.histograms import IMAGE, HistogramJobs, flat, level_counted
from tests.support.images import noise
from tests.support.memfds import memfd
from tests.support.processes import full_descriptor_table
from tests.support.waiting import eventually, eventually_sync

MIB = 1 << 20


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {
        "memory-bytes": "16MiB",
        "sessions": 3,
        "session-jobs": 4,
        "session-buffers": 6,
        "session-plans": 2,
        "buffers": 12,
        "execute-calls": 5,
    }
    flags = [f"--{name}={value}" for name, value in limits.items()]
    with Daemon(tmp_path_factory.mktemp("small"), *flags) as running:
        yield running


@pytest.fixture
async def clients(small):
    await eventually(lambda: not small.status().sessions)
    connected = [await evrun.connect(small.address) for _ in range(3)]
    yield connected
    for client in connected:
        await client.close()
    small.wait_until_empty()


async def test_memory_is_refused_by_name_and_pools_give_way_first(small, clients):
    first, second, third = clients
    await first.run(ops.Histogram(), noise((1024, 1024, 1)))
    await (await second.alloc(6 * MIB)).free()
    status = small.status()
    assert status.staging_bytes > MIB
    assert status.pooled_bytes >= 6 * MIB
    held = [await client.alloc(8 * MIB) for client in (first, second)]
    assert small.status().pooled_bytes == small.status().staging_bytes == 0

    with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes: 1 more"):
        await first.alloc(1)
    for refused in (third.alloc(1), third.run(ops.Histogram(), flat(1))):
        with pytest.raises(ResourceExhausted, match=r"^memory_bytes"):
            await refused
    async with held[0].tensor(TensorSpec((8 * MIB,), "uint8")).map() as array:
        array[...] = 1  # every page is there: no SIGBUS
    await held[1].free()
    assert level_counted((await third.run(ops.Histogram(), flat(1)))[0]) == 1


async def test_counts_are_refused_by_name(small, clients):
    first, second, third = clients
    with pytest.raises(ResourceExhausted, match=r"^sessions"):
        await evrun.connect(small.address)
    held = [await first.prepare(ops.Histogram(), [IMAGE]) for _ in range(2)]
    with pytest.raises(ResourceExhausted, match=r"^session_plans"):
        await first.prepare(ops.Histogram(), [IMAGE])
    buffers = [await client.alloc(4096) for client in (first, second) for _ in range(6)]
    with pytest.raises(ResourceExhausted, match=r"^session_buffers"):
        await first.alloc(1)
    with pytest.raises(ResourceExhausted, match=r"^buffers"):
        await third.alloc(1)
    counts = buffers[1].tensor(held[0].outputs[0])
    await (await held[0].submit([buffers[0].tensor(IMAGE)], [counts]))  # a workspace is still had
    assert level_counted(await counts.read()) == 0
    assert small.is_healthy()


async def test_the_sdk_waits_for_credits_and_never_overruns_its_quota(small, clients):
    jobs = await HistogramJobs.prepare(clients[0])
    with small.device_paused():
        sent = [await jobs.plan.submit([flat(level)]) for level in range(4)]
        with pytest.raises(evrun.DeadlineExceeded, match="could not be sent"):
            await jobs.plan.submit([flat(9)], timeout=0.01)
        fifth = asyncio.create_task(jobs.plan.submit([flat(4)]))
        await small.holds_jobs(4)
        assert not fifth.done()
    assert [level_counted((await job)[0]) for job in [*sent, await fifth]] == [0, 1, 2, 3, 4]

    images = [noise((1000 + 200 * n, 2000, 1), seed=n) for n in range(8)]
    results = await asyncio.gather(*(clients[0].run(ops.Histogram(), image) for image in images))
    assert all(np.array_equal(r[0], counts_of(i)) for r, i in zip(results, images, strict=True))


async def test_a_free_returns_at_once_and_follows_the_commands_that_wait(small, clients):
    jobs = await HistogramJobs.prepare(clients[0])
    image = await clients[0].empty(IMAGE)
    with small.device_paused():
        for _ in range(4):
            await jobs.plan.submit([flat(1)])
        kept, cancelled = (asyncio.create_task(jobs.plan.submit([image])) for _ in range(2))
        await small.holds_jobs(4)
        await asyncio.sleep(0)  # lets them join the wait for credits
        await image.free()
        cancelled.cancel()
    assert level_counted((await (await kept))[0]) == 0
    await eventually(lambda: not small.status().allocated_bytes)


def test_execute_is_admitted_before_it_is_read(small):
    small.stub.Execute(histogram())
    garbage = small.channel.unary_unary("/evrun.v1.RuntimeService/Execute").future
    with small.device_paused():
        running = [small.stub.Execute.future(histogram()) for _ in range(5)]
        eventually_sync(lambda: small.status().jobs_in_flight == 5)
        assert garbage(b"\xff" * 8 * MIB).details().startswith("execute_calls")
        assert small.is_healthy()
    assert all(call.result().outputs for call in running)
    assert garbage(b"\xff" * 8 * MIB).code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_counts_are_lowered_to_fit_the_descriptor_limit(start_daemon):
    lower = "import os, resource as r, sys; r.setrlimit(r.RLIMIT_NOFILE, (100, 200)); "
    daemon = start_daemon(
        command=[sys.executable, "-c", lower + "os.execv(sys.argv[1], sys.argv[1:])", *EVRUN]
    )
    async with evrun.connect(daemon.address) as first, evrun.connect(daemon.address) as second:
        limits = (await first.status()).limits
        assert (limits.buffers, limits.session_buffers) == (50, 25)
        held = [await client.alloc(1) for client in (first, second) for _ in range(25)]
        async with evrun.connect(daemon.address) as third:
            assert third.shared_memory
            with pytest.raises(ResourceExhausted, match=r"^buffers"):
                await third.alloc(1)
        assert len(held) == 50


async def test_a_daemon_with_a_full_descriptor_table_refuses_and_recovers(small, clients):
    jobs = await HistogramJobs.prepare(clients[0])
    with memfd(b"", 4096) as frame:
        with full_descriptor_table(small.process.pid):
            assert level_counted((await (await jobs.plan.submit([flat(1)])))[0]) == 1
            with pytest.raises(ResourceExhausted, match="daemon has run out of file descriptors"):
                await clients[1].import_fd(frame)
            with pytest.raises(ResourceExhausted, match="Too many open files"):
                await clients[1].alloc(3 * MIB)
        assert (await clients[1].import_fd(frame)).nbytes == 4096
    assert level_counted((await (await jobs.plan.submit([flat(2)])))[0]) == 2


async def test_a_client_with_a_full_descriptor_table_still_runs_jobs(near):
    tensor = await near.empty(IMAGE)
    with full_descriptor_table():
        (counts,) = await near.run(ops.Histogram(), flat(1))
        with pytest.raises(ResourceExhausted, match="this process has run out"):
            async with tensor.map():
                pass
    assert level_counted(counts) == 1
    async with tensor.map() as array:
        assert not array.any()
    assert (await near.status()).staging_bytes == 0


async def test_a_dropped_buffer_is_freed_before_the_next_is_allocated(clients):
    for _ in range(3):
        assert (await clients[0].alloc(7 * MIB)).nbytes == 7 * MIB


async def test_a_long_roi_list_is_admitted_like_a_short_one(near):
    rois = [(0, n % 8, 0, 8, 8) for n in range(1000)]
    op = ops.Preproc(destination=(0, 0, 8, 8), source_rois=rois)
    image = noise((8, 16, 3))
    result = await near.run(op, image, outputs=[TensorSpec((2, 8, 8, 3), "uint8")])
    assert np.array_equal(result[0], [image[:, :8], image[:, 1:9]])
    assert result.facts.dropped_overflow == 998
