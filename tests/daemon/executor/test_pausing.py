"""Device time, and long steps that make way for short ones, on the real firmware."""

import asyncio
import contextlib
import io
import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import evrun
from evrun import DeviceFault, TensorSpec, ops
from evrun.daemon.executor.hangs import TimeLimit, Watchdog
from tests.fake_board import dma_bufs
from tests.support.daemon import Daemon
from tests.support.histograms import IMAGE, PAGE, HistogramJobs, flat, level_counted
from tests.support.images import noise
from tests.support.memfds import memfd
from tests.support.processes import has_ended, memfds_of
from tests.support.waiting import eventually

ENDLESS, LONG, FEW = 19_000, 3_000, 4  # boxes, of which each is compared with every other


def boxes(count):
    chance, heads = np.random.default_rng(0), np.zeros((1, 5, count), np.float32)
    heads[0, :2], heads[0, 2:4] = chance.random((2, count)) * 1280, 4
    heads[0, 4] = chance.random(count) / 2 + 0.3
    op = ops.BoxDecode(
        profile="yolo_export_v1",
        num_classes=1,
        model_input_size=(1280, 1280),
        original_image_size=(1280, 1280),
        max_detections=count,
    )
    return op, heads


def count_in(result):
    return np.asarray(result["count"]).sum()


async def run_small_job(client):
    """On the same target as the long ones, which is a65."""
    assert count_in(await client.run(*boxes(FEW))) == FEW


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    """One of this module's own, whose firmware it may kill."""
    with Daemon(tmp_path_factory.mktemp("pausing"), "--workers=2") as running:
        yield running


@contextlib.asynccontextmanager
async def endless_job(daemon, **options):
    """Gives a job that is charged while it runs, and its process. It ends with its session."""
    async with evrun.connect(daemon.address, **options) as client:
        await run_small_job(client)
        process = daemon.firmwares("a65")[0]
        job = asyncio.create_task(client.run(*boxes(ENDLESS)))
        await has_run_long(daemon)
        yield job, process
        job.cancel()
        await asyncio.gather(job, return_exceptions=True)


@contextlib.asynccontextmanager
async def paused_job(daemon, client):
    """The same, while a job of `client` is stuck in a second process."""
    async with endless_job(daemon, priority="background") as (endless, first):
        await run_small_job(client)
        second = daemon.firmwares("a65")[1]
        second.suspend()
        try:
            await eventually(lambda: second.status() == psutil.STATUS_STOPPED)
            stuck = asyncio.create_task(run_small_job(client))
            await eventually(lambda: is_asleep(first), "every thread to pause")
            yield endless, first
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                second.resume()
        with contextlib.suppress(evrun.Unavailable):  # one test kills the daemon
            await stuck


def a65(daemon):
    return daemon.status().devices[1]


async def has_run_long(daemon):
    before = a65(daemon).device_seconds + 0.01
    await eventually(lambda: a65(daemon).device_seconds > before, "a step to run for long")


def is_asleep(process):
    threads = [psutil.Process(thread.id) for thread in process.threads()]
    return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)


async def test_a_client_is_charged_what_its_jobs_report_and_not_for_a_stall(daemon, near):
    def charged():
        return sum(device.device_seconds for device in daemon.status().devices)

    before, jobs = charged(), await near.prepare(ops.Histogram(), [IMAGE])
    with daemon.device_paused():
        stalled = await jobs.submit([flat(1)])
        await daemon.holds_jobs(1)
    results = [await stalled, await near.run(*boxes(LONG))]
    reported = sum(result.timing.kernel for result in results)
    (session,) = [session for session in daemon.status().sessions if session.plans]
    assert session.device_seconds == pytest.approx(reported)
    assert charged() - before == pytest.approx(reported)


@pytest.mark.parametrize("priority", ["normal", "background"])
async def test_short_jobs_overtake_a_long_one_which_ends_with_its_session(daemon, near, priority):
    restarts = a65(daemon).restarts
    async with endless_job(daemon, priority=priority) as (endless, process):
        for _ in range(5):
            await run_small_job(near)
        await has_run_long(daemon)
        assert not endless.done()
    await eventually(lambda: has_ended(process) and not daemon.status().jobs_in_flight)
    assert a65(daemon).restarts == restarts


async def test_steps_that_are_paused_or_evicted_give_the_same_bytes(daemon, near):
    """This operation keeps every worker busy."""
    rois = [(0, n % 16, n // 16, 2000, 2000) for n in range(50)]
    op = ops.Preproc(
        destination=(0, 0, 32, 32), source_rois=rois, interpolation="bicubic_antialias"
    )
    image, outputs = noise((2048, 2048, 3)), [TensorSpec((len(rois), 32, 32, 3), "uint8")]
    (expected,) = await near.run(op, image, outputs=outputs)
    jobs, seen = await HistogramJobs.prepare(near), set()
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(evrun.connect(daemon.address)) for _ in range(5)]
        with daemon.device_paused():
            long = asyncio.gather(*[client.run(op, image, outputs=outputs) for client in clients])
            await daemon.holds_jobs(len(clients))
        while not long.done():
            assert level_counted((await (await jobs.plan.submit([flat(3)])))[0]) == 3
            seen.update(daemon.firmwares())
        assert all(np.array_equal(result[0], expected) for result in await long)
    assert any(map(has_ended, seen)), "some were evicted"
    assert len(daemon.firmwares()) <= 4
    assert daemon.status().devices[0].restarts == 0


@pytest.mark.parametrize("size", [4096, 8 << 20])
async def test_a_long_step_lets_go_of_freed_memory_whether_it_runs_or_is_paused(daemon, near, size):
    with memfd(b"", size) as early, memfd(b"", size) as late:
        buffers = [await near.import_fd(fd) for fd in (early, late)]
        inodes = [str(os.fstat(fd).st_ino) for fd in (early, late)]
    op, heads = boxes(FEW)
    for buffer in buffers:
        await near.run(op, buffer.tensor(TensorSpec(heads.shape, "float32")))
    async with paused_job(daemon, near) as (endless, process):
        assert set(inodes) <= memfds_of(process.pid)
        await buffers[0].free()
        await eventually(lambda: inodes[0] not in memfds_of(process.pid) and is_asleep(process))
        daemon.firmwares("a65")[1].resume()
        await has_run_long(daemon)
        await buffers[1].free()
        await eventually(lambda: inodes[1] not in memfds_of(process.pid))
        assert not endless.done()


async def test_the_death_of_a_paused_step_costs_only_its_job(daemon, near):
    restarts = a65(daemon).restarts
    async with paused_job(daemon, near) as (endless, process):
        process.kill()
        with pytest.raises(DeviceFault, match="firmware died"):
            await endless
    await eventually(lambda: a65(daemon).restarts == restarts + 1)


async def test_a_killed_daemon_leaves_no_paused_process(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client, paused_job(daemon, client):
        children = psutil.Process(daemon.process.pid).children()
        assert len(children) == 3
        daemon.process.kill()
        daemon.process.wait()
        await eventually(lambda: all(map(has_ended, children)))


@pytest.mark.parametrize("device_name", ["cvu"])
async def test_a_paused_step_lets_others_use_its_dma_buf(start_daemon):
    daemon, (op, heads), (small_op, few) = start_daemon(), boxes(5 * LONG), boxes(FEW)
    with io.FileIO(dma_bufs.allocate(daemon.board, heads.nbytes + PAGE), "r+") as frame:
        async with evrun.connect(daemon.address) as slow, evrun.connect(daemon.address) as quick:
            own = (await slow.import_fd(frame.fileno())).tensor(
                TensorSpec(heads.shape, "float32"), PAGE
            )
            shared = (await quick.import_fd(frame.fileno())).tensor(
                TensorSpec(few.shape, "float32")
            )
            await own.write(heads)
            await shared.write(few)
            long = asyncio.create_task(slow.run(op, own))
            await has_run_long(daemon)
            assert count_in(await quick.run(small_op, shared)) == FEW
            assert not long.done()
            scores = (await long)["scores"]
    assert np.asarray(scores).max() == heads[0, 4].max()
    daemon.board.require_no_violations()


async def test_the_watchdog_counts_what_a_step_ran_before_it_was_paused():
    aborted = asyncio.Event()
    watchdog = Watchdog(SimpleNamespace(abort=lambda _: aborted.set()), TimeLimit(3600))
    watchdog.start()
    watchdog.stop()
    watchdog.start(held_seconds=3600)
    await eventually(aborted.is_set)
    watchdog.stop()
