"""Starting and stopping."""

import asyncio
import signal

import psutil
import pytest

import evrun
from tests.support import forks
from tests.support.daemon import EVRUN
from tests.support.histograms import HistogramJobs, flat, level_counted
from tests.support.processes import has_ended
from tests.support.waiting import eventually


def refusal_to_serve(*flags):
    ended = forks.run([*EVRUN, "serve", *flags])
    assert ended.returncode != 0
    (line,) = ended.stderr.splitlines()
    return line


def test_the_tier_and_workers_can_be_chosen(start_daemon):
    device = start_daemon("--workers", "3", env={"EVRUN_ISA": "scalar"}).status().devices[0]
    assert (device.isa, device.workers) == ("scalar", 3)


def test_a_second_daemon_leaves_the_first_alone(daemon):
    assert "another daemon" in refusal_to_serve("--listen", daemon.address)
    assert "already in use" in refusal_to_serve("--listen", daemon.tcp_address)
    with evrun.sync.connect(daemon.address) as client:
        assert client.status().jobs_in_flight == 0


def test_bad_flags(tmp_path):
    (tmp_path / "notes").write_text("keep")
    for flags, said in [
        (["--listen", "50074"], "unix:PATH or HOST:PORT, got '50074'"),
        (["--listen", f"unix:{tmp_path}/none/s"], "No such file or directory"),
        (["--listen", f"unix:{tmp_path}/notes"], "another kind of file"),
        (["--listen", f"unix:{tmp_path}/s", "--workers", "5"], "1..4; got '5'"),
    ]:
        assert said in refusal_to_serve(*flags)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes", "keep")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_accepted_jobs_finish(start_daemon, number, connect):
    daemon = start_daemon()
    children = psutil.Process(daemon.process.pid).children()
    async with connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused():
            accepted = [await jobs.plan.submit([flat(level)]) for level in range(3)]
            await daemon.holds_jobs(3)
            for process in (daemon.process, *children):
                process.send_signal(number)
            await eventually(lambda: daemon.events("draining"))
            await eventually(lambda: not daemon.is_healthy())
            with pytest.raises(evrun.Unavailable, match="shutting down"):
                await evrun.connect(daemon.address)
            with pytest.raises(evrun.Unavailable, match="shutting down"):
                await (await jobs.plan.submit([flat(9)]))
        assert [level_counted((await job)[0]) for job in accepted] == [0, 1, 2]
        await eventually(lambda: daemon.process.poll() is not None)
        with pytest.raises(evrun.Unavailable):
            await client.alloc(1)
    assert daemon.process.returncode == 0
    assert all(map(has_ended, children))
    assert {file.name for file in daemon.folder.iterdir()} == {"log", "output"}


async def test_results_in_staging_outlive_a_daemon_that_drained(start_daemon, connect):
    daemon = start_daemon()
    async with connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused():
            job = await jobs.plan.submit([flat(7)])
            await daemon.holds_jobs(1)
            daemon.process.terminate()
            await eventually(lambda: daemon.events("draining"))
        assert daemon.process.wait() == 0  # blocks our event loop, so the reply is still unread
        assert level_counted((await job)[0]) == 7


async def test_sigterm_under_load_answers_every_job(start_daemon):
    daemon = start_daemon()
    finished = []

    async def load(shared_memory):
        async with evrun.connect(daemon.address, shared_memory=shared_memory) as client:
            jobs = await HistogramJobs.prepare(client)
            while True:
                batch = [await jobs.plan.submit([flat(level)]) for level in range(50)]
                outcomes = await asyncio.gather(*batch, return_exceptions=True)
                refused = [isinstance(outcome, evrun.Unavailable) for outcome in outcomes]
                assert refused == sorted(refused), "an accepted job was dropped"
                for level, result in enumerate(outcomes[: refused.count(False)]):
                    assert level_counted(result[0]) == level
                if any(refused):
                    raise outcomes[-1]
                finished.append(shared_memory)

    loads = asyncio.gather(*map(load, (True, False, True)), return_exceptions=True)
    await eventually(lambda: set(finished) == {True, False} and len(finished) > 6)
    daemon.process.terminate()
    assert [isinstance(end, evrun.Unavailable) for end in await loads] == [True] * 3
    assert daemon.process.wait() == 0
    assert {file.name for file in daemon.folder.iterdir()} == {"log", "output"}


@pytest.mark.every_device
async def test_a_second_signal_ends_the_drain(start_daemon, connect):
    daemon = start_daemon()
    async with connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused() as firmware:
            running, queued = [await jobs.plan.submit([flat(1)]) for _ in range(2)]
            await daemon.holds_jobs(2)
            daemon.process.terminate()
            await eventually(lambda: not daemon.is_healthy())
            daemon.process.terminate()
            with pytest.raises(evrun.DeviceFault, match="shut down during the job"):
                await running
            with pytest.raises(evrun.Unavailable, match="shut down before"):
                await queued
            assert daemon.process.wait() == 0
            assert has_ended(firmware)
