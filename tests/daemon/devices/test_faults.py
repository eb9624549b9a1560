"""Firmware that dies or hangs, and clients and daemons that are killed."""

import asyncio
import contextlib
import ctypes
import functools
import itertools
import os
import signal

import numpy as np
import psutil
import pytest

import evrun
from bench.servers import reserved_address
from evrun import DeviceFault, TensorSpec, ops
from evrun.errors import SessionLost
from tests.support.devices import DEVICES, daemon_class
from tests.support.histograms import PAGE, HistogramJobs, flat, level_counted
from tests.support.processes import has_ended, memfds_of, other_program
from tests.support.raw_session import RawSession
from tests.support.waiting import AMPLE_SECONDS, eventually

BUSY_CLIENT = """
import sys, numpy as np, evrun
import tests.fake_board.syscalls
tests.fake_board.syscalls.install()
client = evrun.sync.connect(sys.argv[1], shared_memory=sys.argv[2] == "shared")
op, spec = evrun.ops.Histogram(), evrun.TensorSpec((256, 256, 1), "uint8")
if "mla" in client.status().capabilities:
    op, spec = evrun.ops.Infer(model=client.model("counts")), evrun.TensorSpec((32, 32, 1), "uint8")
written, mapped = client.empty(spec), client.empty(spec)
written.write(np.full(spec.shape, 0xEE, np.uint8))
plan = client.prepare(op, [spec])
jobs = [plan.submit([written]) for _ in range(5)]
with mapped.map() as array:
    array[...] = 0xEE
    print("busy", flush=True)
    input()
"""


# Each fault on onnx costs the start of a process, so it has only one transport.
on_each_device_and_transport = pytest.mark.parametrize(
    ("device_name", "transport"),
    [*itertools.product(DEVICES, ["channel", "grpc"]), ("onnx", "channel")],
)


@pytest.fixture(scope="module")
def expendable(tmp_path_factory):
    with contextlib.ExitStack() as daemons:
        yield functools.cache(
            lambda name: daemons.enter_context(daemon_class(name)(tmp_path_factory.mktemp(name)))
        )


@pytest.fixture
def _shared(expendable, device_name):
    """One of this module's own, whose firmware it may kill."""
    return expendable(device_name)


@pytest.mark.parametrize(
    ("device_name", "number"),
    [*itertools.product(DEVICES, [signal.SIGKILL, signal.SIGSEGV]), ("onnx", signal.SIGSEGV)],
)
async def test_a_crash_fails_only_the_running_job(daemon, jobs, number, device_name):
    (image, lost), (_, kept) = await jobs.ports(5), await jobs.ports(0)
    restarts = daemon.status().devices[daemon.device_index].restarts
    async with evrun.connect(daemon.address) as other:
        others = await HistogramJobs.prepare(other)
        with daemon.device_paused() as firmware:
            running, queued = await jobs.submit(image, lost), await jobs.submit(image, kept)
            await daemon.holds_jobs(2)
            bystander = await others.plan.submit([flat(6)])
            await daemon.holds_jobs(3)
            # To the thread that takes jobs, which could otherwise finish one while another dies.
            assert ctypes.CDLL(None).tgkill(firmware.pid, firmware.pid, number) == 0
        daemon.notice_fault()
        died = f"died.*{signal.strsignal(number)}"
        cause = {"soft": f"firmware {died}", "cvu": "firmware hung", "onnx": f"process {died}"}
        with pytest.raises(DeviceFault, match=cause[device_name]):
            await running
        assert level_counted((await bystander)[0]) == 6
    await queued
    assert level_counted(await kept.read()) == 5
    with pytest.raises(DeviceFault, match=cause[device_name]):
        await lost.read()
    status = daemon.status()
    assert (status.leased_bytes, status.devices[daemon.device_index].restarts) == (0, restarts + 1)


async def test_firmware_that_keeps_dying_is_restarted_ever_more_slowly(daemon, near):
    jobs = await HistogramJobs.prepare(near)
    image, counts = await jobs.ports(5)
    earlier = len(daemon.events("firmware restarted"))
    parent, firmware = psutil.Process(daemon.process.pid), daemon.firmware()
    for count in (1, 2, 3):
        known = set(parent.children())
        firmware.kill()
        await eventually(lambda n=count: len(daemon.events("firmware restarted")) == earlier + n)
        (firmware,) = set(parent.children()) - known
    assert [event["delay"] for event in daemon.events("firmware restarted")[earlier:]] == [
        0,
        0.05,
        0.1,
    ]
    await (await jobs.submit(image, counts))  # an idle death fails no job
    assert level_counted(await counts.read()) == 5


@on_each_device_and_transport
async def test_three_faults_close_their_session_and_no_other(daemon, near, connect):
    bystander = await HistogramJobs.prepare(near)
    async with connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        for fault in (1, 2, 3):
            with daemon.device_paused() as firmware:
                running, queued = [await jobs.plan.submit([flat(1)]) for _ in range(2)]
                await daemon.holds_jobs(2)
                firmware.kill()
            daemon.notice_fault()
            with pytest.raises(DeviceFault, match=r"(firmware|process) (died|hung)"):
                await running
            if fault < 3:
                await queued
        with pytest.raises(DeviceFault, match="3 of this session's jobs"):
            await queued
        await eventually(lambda: any(e["expelled"] for e in daemon.events("session closed")))
        await eventually(lambda: client._reconnector.latest.is_lost)
        with pytest.raises(evrun.Unavailable, match=r"lost session.*3 of this session's jobs"):
            await jobs.plan.submit([flat(1)])
        assert level_counted((await client.run(jobs.op, flat(3)))[0]) == 3
    assert level_counted((await (await bystander.plan.submit([flat(2)])))[0]) == 2


@pytest.mark.every_device(onnx=True)
@pytest.mark.parametrize("transport", ["shared", "inline"])
async def test_a_killed_client_leaves_nothing(daemon, near, transport, device_name):
    jobs = await HistogramJobs.prepare(near)
    process = psutil.Process(daemon.process.pid)
    with daemon.device_paused():
        with other_program(BUSY_CLIENT, daemon.address, transport):
            await daemon.holds_jobs(5)
            bystander = await jobs.plan.submit([flat(3)])
            await daemon.holds_jobs(6)
        await daemon.holds_jobs(2)
    assert level_counted((await bystander)[0]) == 3
    await eventually(lambda: not daemon.status().allocated_bytes)
    for tensor in [await near.empty(TensorSpec((size,), "uint8")) for size in (65536, PAGE) * 8]:
        assert not np.asarray(await tensor.read()).any()
    await near.close()
    daemon.wait_until_empty()

    if device_name != "cvu":  # a cvu's lane keeps freed buffers until the heap runs short
        idle = sum(pool.idle_blocks for pool in daemon.status().pools)
        assert len(memfds_of(process.pid)) == idle


async def test_a_hang_is_ended_by_the_watchdog_which_starts_at_dispatch(start_daemon):
    daemon = start_daemon(f"--watchdog-seconds={AMPLE_SECONDS}")
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused() as firmware:
            hung, queued = [await jobs.plan.submit([flat(level)]) for level in (1, 2)]
            with pytest.raises(DeviceFault, match=f"hung: watchdog_seconds is {AMPLE_SECONDS}"):
                await hung
            assert has_ended(firmware)
        result = await queued
        assert level_counted(result[0]) == 2
        assert result.timing.queue > AMPLE_SECONDS / 2
        with pytest.raises(
            evrun.ResourceExhausted, match=f"^watchdog_seconds.*is {AMPLE_SECONDS};"
        ):
            await client.prepare(ops.Histogram(), [TensorSpec((46_000, 46_000, 1), "uint8")])
        assert daemon.is_healthy()


@contextlib.contextmanager
def unreapable(process):
    """A parent cannot learn of a traced process's death until the tracer has."""
    ptrace_seize = 0x4206
    if ctypes.CDLL(None).ptrace(ptrace_seize, process.pid, None, None):
        pytest.skip("this machine does not let a process trace its descendants")
    try:
        yield
    finally:
        process.kill()
        while os.WIFSTOPPED(os.waitpid(process.pid, 0)[1]):
            pass


@pytest.mark.parametrize("device_name", ["soft", "onnx"])
async def test_an_unconfirmed_stop_quarantines_the_jobs_buffers(daemon, near):
    jobs = await HistogramJobs.prepare(near)
    image, counts = await jobs.ports(5)
    with daemon.device_paused() as firmware, unreapable(firmware):
        job = await jobs.submit(image, counts)
        await daemon.holds_jobs(1)
        firmware.kill()
        with pytest.raises(DeviceFault, match="could not be stopped"):
            await job
        await eventually(lambda: not daemon.is_healthy())
        with pytest.raises(DeviceFault, match="quarantined"):
            await counts.write(np.zeros(256, np.int32))
        assert level_counted((await (await jobs.plan.submit([image])))[0]) == 5
        await image.free()
        await counts.free()
        status = daemon.status()
        assert status.quarantined_bytes == status.allocated_bytes
        assert status.allocated_bytes == (2 + daemon.workspace_pages) * PAGE
    await eventually(daemon.is_healthy)
    assert daemon.status().quarantined_bytes == daemon.status().allocated_bytes == 0


@pytest.fixture
def addresses(tmp_path_factory):
    with reserved_address() as tcp_address:
        yield [f"unix:{tmp_path_factory.mktemp('socket')}/s", tcp_address]


@on_each_device_and_transport
async def test_a_killed_daemon_ends_every_wait_and_is_no_obstacle_to_the_next(
    start_daemon, addresses, connect
):
    daemon = start_daemon(listen=addresses)
    async with connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        children = psutil.Process(daemon.process.pid).children()
        image, counts = await jobs.ports(5)
        with daemon.device_paused():
            waits = [await jobs.submit(image, counts) for _ in range(2)]
            waits += [asyncio.create_task(counts.read())]
            waits += [asyncio.create_task(client.run(jobs.op, image)) for _ in range(300)]
            await daemon.holds_jobs(255)  # and the rest wait for credits
            daemon.process.kill()
            daemon.process.wait()  # until then, it may still hold its addresses
            outcomes = await asyncio.gather(*waits, return_exceptions=True)
            assert {type(outcome) for outcome in outcomes} <= {evrun.Unavailable, SessionLost}
            await eventually(lambda: all(map(has_ended, children)), "even stopped firmware to end")
    with pytest.raises(evrun.Unavailable):
        await evrun.connect(daemon.tcp_address)

    successor = start_daemon(listen=addresses)
    async with connect(daemon.tcp_address) as client:  # at once: no backoff is remembered
        assert client.shared_memory
    with RawSession(successor.stub) as session:
        assert "no buffer" in session.ask(free={"handle": image.buffer._handle}).error.message
    successor.close()
    assert not os.listdir(os.path.dirname(daemon.address.removeprefix("unix:")))


async def test_a_silent_client_is_dropped(start_daemon):
    daemon = start_daemon(f"--keepalive-seconds={AMPLE_SECONDS}")
    with (
        other_program(BUSY_CLIENT, daemon.tcp_address, "inline") as on_grpc,
        other_program(BUSY_CLIENT, daemon.address, "shared") as on_a_channel,
    ):
        assert daemon.status().allocated_bytes
        for program in (on_grpc, on_a_channel):
            program.send_signal(signal.SIGSTOP)  # like an unplugged cable, it closes nothing
        await eventually(lambda: len(daemon.events("session closed")) == 2)
        daemon.wait_until_empty()
