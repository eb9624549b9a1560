"""Every figure, scraped from a daemon with a known history."""

import re
from pathlib import Path

import grpc
import pytest

import evrun
from evrun import ops
from evrun.v1 import runtime_pb2
from tests.support.histograms import IMAGE, PAGE, HistogramJobs, flat
from tests.support.raw_session import RawSession
from tests.support.scraping import metrics_text, scrape
from tests.support.waiting import eventually


def expect(daemon, expected):
    scraped = scrape(daemon)
    assert {name: scraped[f"evrun_{name}"] for name in expected} == pytest.approx(expected)


async def test_the_figures_follow_the_jobs(start_daemon):
    daemon = start_daemon("--metrics", "127.0.0.1:0")
    expect(daemon, {"jobs_total histogram failed": 0, "job_bytes_total in preproc": 0})
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        tall = flat(1).repeat(2, axis=0)
        timings = [(await client.run(ops.Histogram(), tall)).timing for _ in range(3)]
        expect(
            daemon,
            {
                "jobs_total histogram ok": 3,
                "queue_seconds_count histogram": 3,
                "queue_seconds_sum histogram": sum(timing.queue for timing in timings),
                "kernel_seconds_bucket +Inf histogram": 3,
                "kernel_seconds_sum histogram": sum(timing.kernel for timing in timings),
                "job_bytes_total in histogram": 3 * 2048,
                "job_bytes_total out histogram": 3 * 1024,
                "pool_misses_total": 2,  # a job takes a block for its ports, and a workspace
                "pool_hits_total": 4,
                "memory_bytes pooled": 2 * PAGE,
                "sessions": 1,
            },
        )

        with RawSession(daemon.stub) as raw:  # the SDK would not send it
            assert raw.ask(submit={"request": {"operation": {"histogram": {}}}}).HasField("error")
        for request in ({"operation": {"preproc": {}}}, {}):
            with pytest.raises(grpc.RpcError):
                daemon.stub.Execute(runtime_pb2.ExecuteRequest(request=request))

        jobs = HistogramJobs(client, await client.prepare(ops.Histogram(), [IMAGE]))
        first, second = await jobs.ports(1), await jobs.ports(2)
        with daemon.device_paused() as firmware:
            running, queued = await jobs.submit(*first), await jobs.submit(*second)
            await daemon.holds_jobs(2)
            held = {"memory_bytes allocated": 5 * PAGE, "memory_bytes leased": 5 * PAGE}
            expect(daemon, held | {"queued_jobs ev74": 1, "queued_jobs a65": 0})
            queued.cancel()
            await daemon.holds_jobs(1)
            firmware.kill()
        with pytest.raises(evrun.DeviceFault):
            await running
        await eventually(lambda: daemon.events("firmware restarted"))

    async with evrun.connect(daemon.address) as client:
        await client.run(ops.Histogram(), flat(1))
        staged = (await client.status()).staging_bytes
        assert scrape(daemon)["evrun_memory_bytes staging"] == staged > 0
    await eventually(lambda: not daemon.status().sessions)
    expect(
        daemon,
        {
            "jobs_total histogram ok": 4,
            "jobs_total histogram refused": 1,
            "jobs_total histogram cancelled": 1,
            "jobs_total histogram failed": 1,
            "jobs_total preproc refused": 1,
            "jobs_total unknown refused": 1,
            "kernel_seconds_count histogram": 4,
            "restarts_total ev74": 1,
            "restarts_total a65": 0,
            "memory_bytes leased": 0,
            "sessions": 0,
        },
    )
    (failure,) = daemon.events("job failed")
    assert (failure["level"], failure["session"]) == ("error", "s1")
    assert not daemon.events("job refused") + daemon.events("job cancelled")

    manual = (Path(__file__).parents[3] / "docs/reference/monitoring.md").read_text()
    served = re.findall(r"^# TYPE (evrun_\w+)", metrics_text(daemon), re.M)
    assert set(served) == set(re.findall(r"^\| `(evrun_\w+)`", manual, re.M))
