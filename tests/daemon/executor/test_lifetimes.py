"""The lifetime rules. The test decides when the device finishes, by stopping its process."""

import asyncio

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, InvalidRequest, Strided, TensorSpec
from tests.support.histograms import COUNTS, IMAGE, PAGE, HistogramJobs, flat, level_counted
from tests.support.waiting import eventually

pytestmark = pytest.mark.every_device(onnx=True)


async def cancel_waiting_task(job):
    task = asyncio.ensure_future(job)
    await asyncio.sleep(0)  # lets the task begin to wait
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("ending", ["free", "cancel", "deadline", "disconnect"])
async def test_only_completion_ends_a_lease(daemon, client, jobs, ending, device_name):
    image, counts = await jobs.ports(7)
    async with evrun.connect(daemon.address) as other:
        with daemon.device_paused():
            job = await jobs.submit(image, counts, timeout=0.01 if ending == "deadline" else None)
            await daemon.holds_jobs(1)
            if ending == "cancel":
                await cancel_waiting_task(job)
            if ending == "deadline":
                with pytest.raises(evrun.DeadlineExceeded):
                    await job
            if ending == "disconnect":
                await client.close()
            await image.free()
            await counts.free()
            status = daemon.status()
            assert (
                status.leased_bytes == status.allocated_bytes == (2 + daemon.workspace_pages) * PAGE
            )
            bystanders = [await other.empty(COUNTS) for _ in range(3)]

        await eventually(lambda: daemon.status().jobs_in_flight == 0)
        assert (daemon.status().leased_bytes, daemon.status().allocated_bytes) == (0, 3 * PAGE)
        for tensor in bystanders:
            assert not np.asarray(await tensor.read()).any()
    if ending == "free":
        assert (await job).device == device_name
    if ending == "disconnect":
        with pytest.raises(evrun.Unavailable):
            await job


async def test_a_job_cancelled_in_time_never_runs(daemon, jobs):
    (image, first), (_, second) = await jobs.ports(7), await jobs.ports(0)
    with daemon.device_paused():
        running, queued = await jobs.submit(image, first), await jobs.submit(image, second)
        await daemon.holds_jobs(2)
        queued.cancel()
        running.cancel()
        await daemon.holds_jobs(1)
        for job in (running, queued):
            with pytest.raises(asyncio.CancelledError):
                await job
    assert level_counted(await first.read()) == 7  # it was too late for this one
    with pytest.raises(DeviceFault, match="cancelled before it ran"):
        await second.read()


async def test_reads_and_writes_keep_their_place_among_jobs(daemon, jobs):
    image, counts = await jobs.ports(1)
    steps = []
    with daemon.device_paused():
        for level in (2, 3, 4):
            await jobs.submit(image, counts)
            steps += [
                asyncio.create_task(counts.read()),
                asyncio.create_task(image.write(flat(level))),
            ]
            await asyncio.sleep(0)  # lets them send their commands
        await jobs.heard()
        assert not any(step.done() for step in steps)
    results = await asyncio.gather(*steps)
    assert [level_counted(read) for read in results[::2]] == [1, 2, 3]
    assert np.array_equal(await image.read(), flat(4))


async def test_spans_that_do_not_conflict_do_not_wait(daemon, client, jobs):
    buffer = await client.alloc(PAGE)
    image, counts, spare = (
        buffer.tensor(IMAGE),
        buffer.tensor(COUNTS, 1024),
        buffer.tensor(IMAGE, 2048),
    )
    with daemon.device_paused():
        job = await jobs.submit(image, counts)
        await spare.write(flat(9))
        assert not np.asarray(await image.read()).any()
        assert not job.done()


async def test_a_cancelled_job_does_not_let_later_work_overtake(daemon, jobs):
    image, counts = await jobs.ports(5)
    with daemon.device_paused():
        await jobs.submit(image, counts)
        earlier_read = asyncio.create_task(counts.read())
        await asyncio.sleep(0)
        (await jobs.submit(image, counts)).cancel()
        later_write = asyncio.create_task(counts.write(np.full(256, -1, np.int32)))
        await asyncio.sleep(0)
        await jobs.heard()
        assert not later_write.done()
    assert level_counted(await earlier_read) == 5
    await later_write
    assert (np.asarray(await counts.read()) == -1).all()


async def test_a_failure_spreads_until_it_is_overwritten(daemon, client, jobs):
    image, counts = await jobs.ports(5)
    counts_as_image = counts.buffer.tensor(IMAGE)
    blocker, derived = await client.empty(COUNTS), await client.empty(COUNTS)
    await (await jobs.submit(image, counts))  # the previous frame's result
    with daemon.device_paused():
        await jobs.submit(image, blocker)
        doomed, dependent = (
            await jobs.submit(image, counts),
            await jobs.submit(counts_as_image, derived),
        )
        doomed.cancel()
        with pytest.raises(DeviceFault, match="cancelled"):
            await dependent
    for tensor in (counts, derived):
        with pytest.raises(DeviceFault, match=r"did not succeed \(the job was cancelled"):
            await tensor.read()

    half = counts.buffer.tensor(TensorSpec((128,), "int32"))
    await half.write(np.ones(128, np.int32))
    assert np.asarray(await half.read()).all()
    with pytest.raises(DeviceFault):
        await counts.read()
    await (await jobs.submit(image, counts))
    assert level_counted(await counts.read()) == 5


async def test_a_refused_job_leaves_no_old_result(client, jobs):
    image, counts = await jobs.ports(5)
    await (await jobs.submit(image, counts))
    await image.free()
    refused = await jobs.submit(image, counts)
    with pytest.raises(DeviceFault, match="no buffer"):
        await counts.read()
    with pytest.raises(InvalidRequest):
        await refused
    # A strided write skips bin 5, and yet the old count must not come back.
    await counts.buffer.tensor(TensorSpec((2,), "int32", Strided((1020,)))).write(
        np.ones(2, np.int32)
    )
    with pytest.raises(DeviceFault, match="no buffer"):
        await counts.read()


async def test_handles_mean_nothing_in_another_session(daemon, jobs):
    image, counts = await jobs.ports(5)
    async with evrun.connect(daemon.address) as other:
        others = await HistogramJobs.prepare(other)
        own_image, _ = await others.ports(6)
        for ports, field in [((image, counts), "inputs[0]"), ((own_image, counts), "outputs[0]")]:
            with pytest.raises(InvalidRequest, match="this session has no buffer") as refusal:
                await (await others.submit(*ports))
            assert refusal.value.field == field
            assert "/" not in str(refusal.value)
    assert not np.asarray(await counts.read()).any()


async def test_a_closed_session_runs_none_of_its_queued_jobs(daemon, client, jobs):
    with daemon.device_paused():
        for level in range(5):
            await jobs.plan.submit([flat(level)])
        await daemon.holds_jobs(5)
        await client.close()
        await daemon.holds_jobs(1)
        status = daemon.status()  # the running job's workspace, and its staged ports
        assert status.leased_bytes == daemon.workspace_pages * PAGE + (status.staging_bytes or PAGE)
        assert status.leased_bytes == status.allocated_bytes + status.staging_bytes
