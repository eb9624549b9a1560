"""What the status says about each client."""

import asyncio
import gc
import os
import time
import tracemalloc
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest

import evrun
from evrun import ops
from evrun.daemon.executor.job import JobReport
from evrun.daemon.telemetry import paced, recent
from evrun.daemon.telemetry.lag import LagProbe
from evrun.daemon.turns import Share, Turns
from evrun.v1.runtime_pb2 import ExecuteRequest
from tests.daemon.rpc.test_execute import histogram
from tests.support.histograms import PAGE, HistogramJobs, flat
from tests.support.tenants import lone_tenant
from tests.support.waiting import eventually


async def named(client, name):
    (found,) = (each for each in (await client.status()).clients if each.name == name)
    return found


async def test_a_clients_figures_follow_its_jobs(daemon):
    options = {"name": "counted", "priority": "background", "shared_memory": False}
    async with evrun.connect(daemon.address, **options) as client:
        timings = [(await client.run(ops.Histogram(), flat(1))).timing for _ in range(5)]
        kept = await client.alloc(3 * PAGE)
        with pytest.raises(evrun.ResourceExhausted) as refusal:
            await client.alloc(1 << 31)
        status = await client.status()
        await kept.free()
    (own,) = (each for each in status.clients if each.name == "counted")
    session = status.sessions[-1]
    assert (own.id, own.device_seconds) == (session.id, session.device_seconds)
    assert (own.peer, own.priority) == (f"pid {os.getpid()}", "background")
    assert 5 / max(1, status.window_seconds) <= own.jobs_per_second <= 5
    assert own.bytes_per_second == pytest.approx(2048 * own.jobs_per_second)
    for kind in ("queue", "kernel"):
        _, _, median, _, worst = sorted(getattr(timing, kind) for timing in timings)
        shown = getattr(own, f"{kind}_p50_seconds"), getattr(own, f"{kind}_p99_seconds")
        assert shown == pytest.approx((median, worst), rel=0.06, abs=1e-6)
    assert own.device_share * status.window_seconds == pytest.approx(own.device_seconds)
    assert 0 < own.device_share <= status.devices[0].load + 1e-9
    assert min(own.loop_share, status.loop_load, status.loop_lag_seconds) > 0
    assert own.buffer_bytes == 3 * PAGE < own.claimed_bytes <= status.claimed_bytes
    assert (own.refusals, own.recent_refusals) == (1, 1)
    assert own.last_refusal == str(refusal.value)


def test_a_caller_of_execute_is_a_client_but_no_session(daemon):
    named_badly = [("evrun-name", "caller %FF")]  # that is not UTF-8
    daemon.stub.Execute(histogram(flat(1)), metadata=named_badly)
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.stub.Execute(ExecuteRequest(), metadata=named_badly)
    status = daemon.status()
    (own,) = (each for each in status.clients if each.name == "caller \ufffd")
    assert own.id not in [session.id for session in status.sessions]
    assert own.bytes_per_second == pytest.approx(2048 * own.jobs_per_second)
    assert min(own.jobs_per_second, own.kernel_p50_seconds, own.device_seconds) > 0
    assert (own.refusals, own.last_refusal) == (1, refusal.value.details())


async def test_a_client_that_gets_nothing_done_shows_its_waits(daemon):
    async with evrun.connect(daemon.address, name="stuck") as client:
        jobs = await HistogramJobs.prepare(client)
        first, second = await jobs.ports(1), await jobs.ports(2)
        with daemon.device_paused():
            running = await jobs.submit(*first)
            with pytest.raises(evrun.DeadlineExceeded):
                await (await jobs.submit(*second, timeout=0.05))
            await daemon.holds_jobs(1)
            own = await named(client, "stuck")
        await running
    assert own.jobs_in_flight == 1
    assert own.waiting_seconds >= 0.9 * own.queue_p99_seconds > 0


async def test_an_idle_daemon_stops_probing(start_daemon):
    daemon = start_daemon()
    process = psutil.Process(daemon.process.pid)
    async with evrun.connect(daemon.address) as client:
        await client.run(ops.Histogram(), flat(1))
        await client.status()
        last_change = [None, 0]

        def has_slept_through_many_probes():
            if (wakings := process.num_ctx_switches().voluntary) != last_change[0]:
                last_change[:] = wakings, time.monotonic()
            return time.monotonic() - last_change[1] > 0.2

        await eventually(has_slept_through_many_probes)


async def test_the_probe_sees_what_holds_the_loop():
    state, lags = SimpleNamespace(turns=Turns(), executor=SimpleNamespace(jobs={})), []
    probe = LagProbe(state, lags.append)
    Share(state.turns).charge(7)
    assert lags == [7]
    until = time.monotonic() + 0.04
    while time.monotonic() < until:
        pass
    await eventually(lambda: len(lags) == 2)
    probe.close()
    assert lags[1] >= 0.03


@pytest.fixture
def window(monkeypatch):
    """It began at time zero."""
    monkeypatch.setattr(recent, "monotonic", lambda: 0)
    return recent.Window(SimpleNamespace(tenants={}, executor=SimpleNamespace(queues={})))


def join(window):
    window._tenants[tenant := lone_tenant()] = None
    return tenant


def finish(window, tenant, queue, kernel=0):
    bound = SimpleNamespace(plan=SimpleNamespace(port_bytes=(1, 2)))
    outcome = JobReport("soft", True, queue, kernel, ())
    window.count_job(SimpleNamespace(tenant=tenant, bound=bound, outcome=outcome))


@pytest.mark.parametrize("jobs", [1, 2, 99, 100, 101, 5000])
def test_percentiles_are_near_the_true_ones(window, jobs):
    tenant, idle = join(window), join(window)
    times = 10 ** np.random.default_rng(jobs).uniform(-6, 1.7, (jobs, 2))
    for index, pair in enumerate(times):
        window.move_to(5.9 * index / jobs)
        finish(window, tenant, *pair)
    shown, none = recent.percentiles_of([*map(window.activity_of, (tenant, idle))])
    true = np.percentile(times, [50, 99], axis=0, method="inverted_cdf").T.ravel()
    assert (shown, none) == (pytest.approx(true, rel=0.06), [0] * 4)


@pytest.mark.parametrize(("now", "seconds", "jobs"), [(5, 5, 2), (6.5, 4.5, 1), (1001, 5, 0)])
def test_the_window_forgets(window, now, seconds, jobs):
    tenant = join(window)
    window.count_lag(9)
    finish(window, tenant, 1)
    window.move_to(3)
    finish(window, tenant, 0.01)
    assert window.move_to(now) == seconds
    own = window.activity_of(tenant)
    assert own.jobs - own.marks[0].jobs == jobs
    assert recent.percentiles_of([own])[0][1] == pytest.approx((0, 0.01, 1)[jobs], rel=0.06)
    assert window.worst_lag == (9 if jobs == 2 else 0)


def test_the_memory_for_each_client_is_small_and_fixed(window):
    tenants = [join(window) for _ in range(20)]
    tracemalloc.start()
    try:
        for step in range(40):
            window.move_to(step / 2)
            for tenant in tenants:
                finish(window, tenant, 1e-6 * 1.5**step)
        gc.collect(0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held / len(tenants) < 8 << 10
    window._tenants.clear()
    for tenant in tenants:
        window.forget(tenant)
        finish(window, tenant, 1)  # a job that outlived its session
    assert not window._activities


async def test_readers_share_a_report_but_never_get_an_old_one():
    made = []
    report = paced.PacedReport(Turns(), lambda: made.append(0) or [b"%d" % len(made)])
    assert await report.read() == b"1"
    report._rest_ends = time.monotonic() + 0.01  # so that the first waits, however slow this is
    assert await asyncio.gather(*(report.read() for _ in range(8))) == [b"2"] * 8
    assert await report.read() == b"3"


async def test_a_tight_loop_of_readers_gets_a_small_part_of_the_time():
    report = paced.PacedReport(Turns(), lambda: [bytes(sum(range(10_000)) % 7)])
    await report.read()
    started, before = time.monotonic(), report._share.seconds
    for _ in range(5):
        spent = report._share.seconds - before  # the last one's rest is still to come
        await report.read()
    assert 0 < min(spent, 0.02) < (time.monotonic() - started) / 10  # a rest has a limit
