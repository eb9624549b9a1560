"""An EV74 that hangs, answers late, or is restarted by somebody else."""

import signal

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, Unavailable
from tests.support.histograms import PAGE, HistogramJobs, flat, level_counted
from tests.support.processes import has_ended
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("device_name", ["cvu"])


async def counted(jobs, level):
    return level_counted((await (await jobs.plan.submit([flat(level)])))[0])


def require_capabilities_first(board):
    first_jobs = {}
    for job in board.events("job"):
        first_jobs.setdefault(job["lane"], job["opcode"])
    assert len(first_jobs) > 1
    assert set(first_jobs.values()) == {0}


async def test_a_hang_is_ended_by_a_reset_of_the_ev74_alone(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused() as firmware:
            hung, queued = [await jobs.plan.submit([flat(level)]) for level in (1, 2)]
            await daemon.holds_jobs(2)
            daemon.notice_fault()
            with pytest.raises(DeviceFault, match=r"hung: cvu_timeout_seconds is 3600$"):
                await hung
            assert has_ended(firmware)
        assert level_counted((await queued)[0]) == 2
    steps = [(event["name"], event["word"]) for event in daemon.board.events("remoteproc")]
    assert steps == [("ev74", "stop"), ("ev74", "start")]
    assert (daemon.is_healthy(), daemon.status().quarantined_bytes) == (True, 0)
    require_capabilities_first(daemon.board)


@pytest.mark.parametrize("stop", ["is not allowed", "fails", "is ignored"])
async def test_without_a_reset_its_buffers_wait_out_a_late_reply(start_daemon, stop):
    may_reset = stop != "is not allowed"
    daemon = start_daemon(may_reset=may_reset, setup={"stop": stop})
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        image, counts = await jobs.ports(5)
        with daemon.device_paused():
            job = await jobs.submit(image, counts)
            await daemon.holds_jobs(1)
            sent = len(daemon.board.events("job"))
            daemon.notice_fault()
            with pytest.raises(DeviceFault, match="could not be stopped"):
                await job
            await eventually(lambda: not daemon.is_healthy())
            with pytest.raises(DeviceFault, match="quarantined"):
                await counts.write(np.zeros(256, np.int32))
            await image.free()
            await counts.free()
            assert daemon.status().quarantined_bytes == 3 * PAGE
            bystanders = [await client.empty(counts.spec) for _ in range(3)]

            await eventually(lambda: len(daemon.board.events("job")) > sent, "a query")
            daemon.status()  # by its answer, the query's deadline has been set
            daemon.notice_fault()
            with pytest.raises(Unavailable, match="did not answer at graph 77"):
                await counted(jobs, 1)
            assert daemon.status().quarantined_bytes == 3 * PAGE
        await eventually(daemon.is_healthy)
        assert daemon.board.events("late reply")
        assert daemon.status().quarantined_bytes == 0
        for tensor in bystanders:
            assert not np.asarray(await tensor.read()).any()
        assert await counted(jobs, 6) == 6
    assert [event["word"] for event in daemon.board.events("remoteproc")] == ["stop"] * may_reset


async def operate(daemon, number):
    done = len(daemon.board.events("operator"))
    daemon.process.send_signal(number)
    await eventually(lambda: len(daemon.board.events("operator")) > done)


async def test_somebody_else_restarts_it(start_daemon):
    daemon = start_daemon(may_reset=False)
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        image, counts = await jobs.ports(5)
        await operate(daemon, signal.SIGUSR1)
        await operate(daemon, signal.SIGUSR2)
        await (await jobs.submit(image, counts))  # its lane was poisoned, and no job fails for it
        assert (level_counted(await counts.read()), daemon.status().devices[0].restarts) == (5, 1)

        await operate(daemon, signal.SIGUSR1)
        with pytest.raises(Unavailable, match="/dev/cvu does not exist"):
            await counted(jobs, 1)
        await eventually(lambda: not daemon.is_healthy())
        await operate(daemon, signal.SIGUSR2)
        await eventually(daemon.is_healthy)
        assert await counted(jobs, 2) == 2

        daemon.board.change(workers=1)
        await operate(daemon, signal.SIGUSR1)
        await operate(daemon, signal.SIGUSR2)
        with pytest.raises(Unavailable, match="came back with other firmware"):
            await counted(jobs, 3)
    require_capabilities_first(daemon.board)


async def test_a_hang_that_the_query_meets_is_reset_too_and_a_failed_start_is_repeated(
    start_daemon,
):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        await operate(daemon, signal.SIGUSR1)
        await operate(daemon, signal.SIGUSR2)
        await eventually(lambda: any("memfd:" in m.path for m in daemon.firmware().memory_maps()))
        daemon.board.change(start_works=False)
        sent = len(daemon.board.events("job"))
        with daemon.device_paused():
            job = await jobs.plan.submit([flat(1)])
            await eventually(lambda: len(daemon.board.events("job")) > sent, "a query")
            daemon.status()  # by its answer, the query's deadline has been set
            daemon.notice_fault()
            with pytest.raises(Unavailable, match="/dev/cvu does not exist"):
                await job
        daemon.board.change(start_works=True)
        await eventually(daemon.is_healthy)
        assert await counted(jobs, 2) == 2


async def test_a_job_that_could_outlast_the_driver_is_refused(start_daemon):
    daemon = start_daemon("--cvu-timeout-seconds", "30")
    async with evrun.connect(daemon.address) as client:
        crops = evrun.ops.Preproc(destination=(0, 0, 4096, 4096), interpolation="bicubic")
        batch = evrun.TensorSpec((30, 4096, 4096, 3), "uint8")
        with pytest.raises(evrun.ResourceExhausted, match=r"^cvu_timeout_seconds.*is 30;"):
            await client.prepare(crops, [batch], [batch])
