"""dma-bufs: caches, the heap's limits, and buffers that clients bring."""

import asyncio
import io
import os

import numpy as np
import pytest

import evrun
from evrun import TensorSpec, ops
from evrun.dma_buf import accessing
from tests.fake_board import dma_bufs
from tests.support.histograms import COUNTS, IMAGE, PAGE, HistogramJobs, flat, level_counted
from tests.support.memfds import memfd
from tests.support.waiting import eventually

MIB = 1 << 20


@pytest.fixture
def device_name():
    return "cvu"


async def test_a_write_waits_for_a_job_on_its_cache_line(daemon, client):
    jobs, buffer = await HistogramJobs.prepare(client), await client.alloc(PAGE)
    image, counts = (await jobs.ports(0))[0], buffer.tensor(COUNTS, 16)
    four_bytes = TensorSpec((1,), "int32")
    with daemon.device_paused():
        await jobs.submit(image, counts)
        beside = asyncio.create_task(buffer.tensor(four_bytes, 12).write(np.int32([7])))
        await buffer.tensor(four_bytes, 1088).write(np.int32([8]))
        await jobs.heard()
        assert not beside.done()
    await beside
    words = np.asarray(await buffer.tensor(TensorSpec((273,), "int32")).read())
    assert (words[3], words[4], words[272]) == (7, 1024, 8)


async def test_copies_into_one_buffer_do_not_undo_each_other(client):
    half = TensorSpec((5 * MIB,), "uint8")  # large enough to be copied on other threads
    buffer = await client.alloc(10 * MIB)
    halves = [buffer.tensor(half, offset) for offset in (0, 5 * MIB)]
    await asyncio.gather(*(t.write(np.full(5 * MIB, n, np.uint8)) for n, t in enumerate(halves, 1)))
    assert [set(np.asarray(await tensor.read())[::64]) for tensor in halves] == [{1}, {2}]


async def test_a_whole_buffer_is_mapped_in_place_and_a_part_is_copied(near):
    jobs = await HistogramJobs.prepare(near)
    whole, counts = await jobs.ports(0)
    part = (await near.alloc(PAGE)).tensor(IMAGE, 1024)
    for level, tensor in enumerate((whole, part), 3):
        async with tensor.map() as array:
            array[...] = level
        assert (array == dma_bufs.POISON).all() == (tensor is whole)
        await (await jobs.submit(tensor, counts))
        async with counts.map() as values:
            assert level_counted(values) == level


async def test_the_fake_notices_a_touch_outside_a_bracket(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        tensor = await client.empty(IMAGE)
        async with tensor.map() as array:
            kept = array.view()
        kept[0] = 1
        await client.run(ops.Histogram(), tensor)
    assert daemon.board.events("violation")[0]["what"] == "the CPU wrote outside a bracket"
    (daemon.board.folder / "events").write_text("")


async def test_freed_memory_returns_to_a_small_heap(start_daemon):
    daemon = start_daemon(setup={"cma_bytes": 8 * MIB})
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        for size in (5, 6, 3, 7):  # each time, the pool and the lane's cache hold the last one
            image = await client.empty(TensorSpec((size, MIB, 1), "uint8"))
            assert np.asarray((await client.run(ops.Histogram(), image))[0])[0] == size * MIB
            await image.free()
        with pytest.raises(evrun.ResourceExhausted, match="the CMA heap is exhausted; stop"):
            await client.alloc(9 * MIB)
        assert level_counted((await client.run(ops.Histogram(), flat(1)))[0]) == 1
    await eventually(lambda: not daemon.status().allocated_bytes)


@pytest.mark.parametrize("ev74", ["soft", "cvu"])
async def test_a_clients_own_dma_buf(start_daemon, ev74):
    """A soft device maps the CPU's view, so it is right only if the daemon syncs around its job."""
    daemon = start_daemon("--ev74", ev74)
    with io.FileIO(dma_bufs.allocate(daemon.board, PAGE), "r+") as frame:
        with accessing(frame.fileno(), writes=True):
            os.pwrite(frame.fileno(), flat(9).tobytes(), 0)
        async with evrun.connect(daemon.address) as client:
            buffer = await client.import_fd(frame.fileno())
            counts = buffer.tensor(COUNTS, 2048)
            await client.run(ops.Histogram(), buffer.tensor(IMAGE), outputs=[counts])
        with accessing(frame.fileno(), writes=False):
            assert level_counted(np.frombuffer(os.pread(frame.fileno(), 1024, 2048), np.int32)) == 9


async def test_memory_that_may_not_be_contiguous_is_refused(start_daemon):
    daemon = start_daemon(setup={"exporter": "udmabuf"})
    async with evrun.connect(daemon.address) as client:
        with memfd(bytes(PAGE)) as fd, pytest.raises(evrun.Unsupported, match="got a memfd"):
            await client.import_fd(fd)
        with (
            io.FileIO(dma_bufs.allocate(daemon.board, PAGE), "r+") as frame,
            pytest.raises(evrun.Unsupported, match=r"contiguous.*got one from 'udmabuf'"),
        ):
            await client.import_fd(frame.fileno())


@pytest.mark.parametrize("heap", ["simaai,dms", "simaai,mla", "mla"])
async def test_the_mlas_memory_serves_a65_and_never_the_ev74(start_daemon, heap):
    daemon = start_daemon(setup={"exporter": heap})
    scores, refusal = TensorSpec((2, 4), "float32"), f"cannot use the MLA's memory.*'{heap}'"
    with io.FileIO(dma_bufs.allocate(daemon.board, PAGE), "r+") as output:
        with accessing(output.fileno(), writes=True):
            os.pwrite(output.fileno(), np.float32([[0, 1, 7, 2], [5, 1, 0, 2]]).tobytes(), 0)
        async with evrun.connect(daemon.address) as client:
            buffer = await client.import_fd(output.fileno())
            head = buffer.tensor(scores)
            assert np.asarray((await client.run(ops.Argmax(), head))[0]).tolist() == [2, 0]

            with pytest.raises(evrun.Unsupported, match=rf"inputs\[0\]: .*{refusal}"):
                await client.run(ops.Cast(), head, target="ev74")
            with pytest.raises(evrun.Unsupported, match=rf"outputs\[0\]: .*{refusal}"):
                await client.run(ops.Histogram(), flat(1), outputs=[buffer.tensor(COUNTS, 2048)])
            assert {job["opcode"] for job in daemon.board.events("job")} == {0}, "only the query"

            graph = evrun.Graph()
            (halves,) = graph.add(ops.Cast(), graph.input("head", scores), target="a65")
            graph.output(floats=graph.add(ops.Cast(), halves, target="ev74")[0])
            assert np.asarray((await client.run(graph, head))[0])[0].tolist() == [0, 1, 7, 2]


async def test_an_allocation_waits_for_what_a_running_jobs_lane_pins(start_daemon):
    daemon = start_daemon(setup={"cma_bytes": 8 * MIB})
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        jobs = await HistogramJobs.prepare(client)
        ports, image = await jobs.ports(1), await client.empty(TensorSpec((5, MIB, 1), "uint8"))
        await client.run(ops.Histogram(), image)
        await image.free()
        with daemon.device_paused():
            await jobs.submit(*ports)
            await daemon.holds_jobs(1)
            large = asyncio.create_task(client.alloc(6 * MIB))
            await eventually(lambda: not daemon.status().pooled_bytes, "the pool to be given up")
        assert (await large).nbytes == 6 * MIB
