"""Every figure, scraped from a daemon with a known history."""

import asyncio
import contextlib
import dataclasses
import re
import socket
from pathlib import Path

import grpc
import psutil
import pytest

import evrun
from evrun import ops
from evrun.daemon.telemetry import client_labels
from evrun.daemon.telemetry.client_labels import MOST_LABELS
from evrun.daemon.telemetry.metrics_page import MOST_SCRAPERS, serving_page
from evrun.v1 import runtime_pb2
from tests.support.histograms import IMAGE, PAGE, HistogramJobs, flat
from tests.support.raw_session import RawSession
from tests.support.scraping import metrics_address, metrics_text, scrape
from tests.support.tenants import lone_tenant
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
    without_cameras = manual.partition("### Metrics for cameras and watchers")[0]
    assert set(served) == set(re.findall(r"^\| `(evrun_\w+)`", without_cameras, re.M))


def by_client(scraped, name):
    prefix = f"evrun_client_{name} "
    return {key.removeprefix(prefix): v for key, v in scraped.items() if key.startswith(prefix)}


async def test_names_stay_text_and_labels_stay_few(start_daemon):
    daemon = start_daemon("--metrics", "127.0.0.1:0")
    async with evrun.connect(daemon.address, name='a"} 1\n\x1b[2J\u202e倉\udcff') as client:
        await client.run(ops.Histogram(), flat(1))
        label, scraped = 'a"} 1\\n\\x1b[2J\\u202e倉?', scrape(daemon)
        assert all(map(str.isprintable, metrics_text(daemon).split("\n")))
        (own,) = (each for each in (await client.status()).clients if "倉" in each.name)
        assert scraped[f"evrun_client_job_bytes_total {label}"] == 2048
        assert scraped[f"evrun_client_kernel_seconds {label} 99"] == own.kernel_p99_seconds
        assert scraped[f"evrun_client_held_bytes {label} buffer"] == own.buffer_bytes > 0
    for number in range(MOST_LABELS // 2 + 3):
        async with evrun.connect(daemon.address, name=f"brief {number}") as client:
            with pytest.raises(evrun.ResourceExhausted):
                await client.alloc(1 << 31)
    await eventually(lambda: not daemon.status().sessions)
    refusals = by_client(scrape(daemon), "refusals_total")
    assert len(refusals) == MOST_LABELS // 2 + 1
    assert sum(refusals.values()) == MOST_LABELS // 2 + 3
    assert refusals["other"] >= 4


def test_a_label_outlasts_its_clients_and_its_totals_never_fall(monkeypatch):
    now, tenants = 0, {}
    monkeypatch.setattr(client_labels, "monotonic", lambda: now)
    labels = client_labels.ClientLabels(tenants)

    def come(name):
        tenants[tenant := dataclasses.replace(lone_tenant(), id=name, name=name)] = None
        tenant.device_seconds += 1
        return tenant

    first, gone, *_ = [come(f"early {number}") for number in range(MOST_LABELS)]
    come("late")
    assert labels.update()["late"] == "other"
    del tenants[gone]
    labels.count_departure(gone)
    gone.device_seconds += 2  # for a job that was on the device
    labels.count_job(gone, 1, 10)
    now = 599
    assert labels.update()["late"] == "other"
    assert labels.totals[gone.name] == client_labels.Counts(1, 10, 3, 0)
    now = 601
    assert labels.update()["late"] == "late"
    assert len(labels.totals) == MOST_LABELS + 1
    seconds = {label: counts.device_seconds for label, counts in labels.totals.items()}
    assert (seconds[first.name], seconds["other"], seconds["late"]) == (1, 1, 0)


def test_scrapers_cannot_pile_up(token_daemon):
    process, address = psutil.Process(token_daemon.process.pid), metrics_address(token_daemon)
    threads, descriptors = process.num_threads(), process.num_fds()
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(address)) for _ in range(40)]
        assert "evrun_sessions" in scrape(token_daemon)
        assert silent[0].recv(1) == b""
        assert process.num_threads() <= threads
        assert process.num_fds() <= descriptors + MOST_SCRAPERS + 1


@pytest.mark.parametrize(
    ("sent", "status"),
    [(b"GET / HTTP/1.0\n\n", 200), (b"PUT / HTTP/1.1\r\n\r\n", 405), (b"GET " * 4096, 431)],
    ids=["plain", "put", "long"],
)
def test_odd_requests(token_daemon, sent, status):
    with socket.create_connection(metrics_address(token_daemon)) as scraper:
        scraper.sendall(sent)
        assert scraper.recv(12) == b"HTTP/1.1 %d" % status


async def test_scrapers_past_the_limit_are_told_so():
    ready, waiting = asyncio.Event(), []

    async def page():
        waiting.append(None)
        await ready.wait()
        return b"the page"

    async def get(address):
        reader, writer = await asyncio.open_connection(*address.split(":"))
        with contextlib.closing(writer):
            writer.write(b"GET /metrics HTTP/1.1\r\n\r\n")
            return await reader.read()

    async with serving_page("127.0.0.1:0", page) as address:
        admitted = asyncio.gather(*(get(address) for _ in range(MOST_SCRAPERS)))
        await eventually(lambda: len(waiting) == MOST_SCRAPERS)
        assert (await get(address)).startswith(b"HTTP/1.1 503")
        ready.set()
        assert all(answer.endswith(b"\r\n\r\nthe page") for answer in await admitted)
