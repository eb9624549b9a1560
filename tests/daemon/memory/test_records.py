"""What a session's buffers take on the heap is paid for."""

import contextlib
import gc
import os
import socket
import tracemalloc
from types import SimpleNamespace

import pytest

import evrun
from evrun import DeviceFault, ResourceExhausted, TensorSpec
from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.budget import Budget, Use
from evrun.daemon.memory.buffer import View
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.side_socket import SideChannel
from evrun.v1 import session_pb2 as pb
from evrun.wire.side_socket import receive_descriptor, send_descriptor
from tests.support.tenants import lone_tenant

COUNT = 90


@pytest.fixture
async def rig():
    tenant, allocator = lone_tenant(), Allocator(Budget(1 << 30), 1000)
    side = SideChannel(None, tenant.share)
    side.connection, client = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    buffers = SessionBuffers(allocator, tenant.account, 1024, side)

    @contextlib.contextmanager
    def paid_for():
        charged = tenant.account.held[Use.PLANS]
        gc.collect()  # which empties Python's lists of free objects
        tracemalloc.start()
        try:
            yield
            taken = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert taken <= tenant.account.held[Use.PLANS] - charged < 2 * taken

    async def allocate():
        handle = (await buffers.allocate(pb.Command(allocate={"size": 1 << 16}))).handle
        buffers.share(1, buffer := buffers.handles[handle])
        os.close(receive_descriptor(client, 1, "the test"))
        return buffer

    with client, contextlib.closing(side):
        yield SimpleNamespace(buffers=buffers, client=client, paid_for=paid_for, allocate=allocate)
    await buffers.close(0, tenant.share)
    assert not any(tenant.account.held)


async def test_a_buffer_with_a_map_an_invalid_span_and_pending_work(rig):
    timeline, works = Timeline(), [Work((), ()) for _ in range(COUNT)]
    with rig.paid_for():
        for number, work in enumerate(works):
            buffer = await rig.allocate()
            rig.buffers.begin_map(number << 20, View(buffer, 1000 + number, 1000 + number))
            work.reads, work.writes = [View(buffer, 0, 1)], [View(buffer, 1, 1)]
            timeline.accept(work, id)
            buffer.validity.invalidate(
                5000 + number, 6000 + number, None, "\U0001f4f7" * 63 + str(number % 10)
            )
    for work in works:
        timeline.retire(work, None)


async def test_further_maps(rig):
    buffer = await rig.allocate()
    with rig.paid_for():
        for number in range(64):
            rig.buffers.begin_map(number << 20, View(buffer, 1000 * number, 900 + number))


async def test_further_handles(rig):
    buffer = await rig.allocate()
    with rig.paid_for():
        for _ in range(COUNT):
            send_descriptor(rig.client, 1, buffer.block.fd)
            await rig.buffers.adopt(pb.Command(id=1))


async def test_a_session_that_cannot_pay_for_its_invalid_spans_has_them_joined(start_daemon):
    daemon, byte = start_daemon("--memory-bytes=2MiB"), TensorSpec((1,), "uint8")
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        buffers = [await client.alloc(1 << 17) for _ in range(8)]  # exactly its quota
        with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes"):
            await client.alloc(1)
        for buffer in buffers:
            outputs = [buffer.tensor(byte, 2 * n) for n in range(256)]
            with pytest.raises(evrun.InvalidRequest):
                await client.run(evrun.ops.Histogram(), outputs=outputs)
        assert (await buffers[0].tensor(byte, 1).read()).tobytes() == b"\0"
        for offset in (0, 1, 510):
            with pytest.raises(DeviceFault, match="did not succeed"):
                await buffers[-1].tensor(byte, offset).read()
        assert (await buffers[-1].tensor(byte, 511).read()).tobytes() == b"\0"
        assert (await client.status()).sessions[0].memory_bytes == 1 << 20
