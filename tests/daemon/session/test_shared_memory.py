"""map(), staging and the side socket."""

import asyncio
import contextlib
import fcntl
import mmap
import os
import socket
import stat
from pathlib import Path

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, InvalidRequest, MlaTiled, Planar, Strided, TensorSpec, ops
from evrun.memfd import F_ADD_SEALS, F_SEAL_FUTURE_WRITE
from reference.histogram import counts_of
from tests.support.histograms import COUNTS, IMAGE, HistogramJobs, flat, level_counted
from tests.support.images import PreprocJob, noise, noise_planes
from tests.support.raw_session import RawSession, knock
from tests.support.waiting import eventually, eventually_sync


async def test_a_frame_is_filled_and_its_result_read_in_place(client):
    y, uv = noise_planes("nv12", (64, 48))
    params = {"input_format": "nv12", "destination": (0, 0, 20, 10)}
    case = PreprocJob([y, uv], (10, 20, 3), "uint8", "contiguous", params)
    frame, output = await client.alloc(y.size + uv.size), await client.empty(case.output)
    planes = [
        frame.tensor(TensorSpec(y.shape, "uint8")),
        frame.tensor(TensorSpec(uv.shape, "uint8"), y.size),
    ]
    async with planes[0].map() as luma, planes[1].map() as chroma:
        luma[...], chroma[...] = y, uv
    await client.run(case.op, *planes, outputs=[output])
    async with output.map() as array:
        assert array.tobytes() == case.expected()
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 1


@pytest.mark.parametrize("layout", [Strided((32, 3, 1)), Planar(), MlaTiled((2, 2, 3))], ids=str)
async def test_a_map_gives_values_or_the_mla_bytes(client, layout):
    values = noise((4, 5, 3))
    tensor = await client.empty(TensorSpec(values.shape, "uint8", layout))
    await tensor.write(values)
    stored = np.frombuffer((await tensor.read()).tobytes(), np.uint8)
    async with tensor.map() as array:
        assert np.array_equal(array, stored if isinstance(layout, MlaTiled) else values)
        array ^= 0xFF
    assert np.array_equal(await tensor.read(), ~values)


async def test_a_map_is_the_memory_itself(near):
    tensor = await near.empty(IMAGE)
    async with tensor.map() as array:
        pass
    await tensor.write(flat(7))
    assert (array == 7).all()


async def test_a_map_waits_for_the_jobs_before_it(daemon, jobs):
    image, counts = await jobs.ports(5)

    async def overwrite():
        async with image.map() as array:
            array[...] = 6

    with daemon.device_paused():
        await jobs.submit(image, counts)
        mapping = asyncio.create_task(overwrite())
        await asyncio.sleep(0)  # lets it send its command
        await jobs.heard()
        assert not mapping.done()
    await mapping
    assert level_counted(await counts.read()) == 5
    assert np.array_equal(await image.read(), flat(6))


async def test_nothing_else_may_use_a_mapped_tensor(jobs):
    image, counts = await jobs.ports(5)
    async with counts.map() as array:
        array[...] = 3
        for use in (await jobs.submit(image, counts), counts.read(), counts.write(array)):
            with pytest.raises(InvalidRequest, match=r"inside map\(\)"):
                await use
    assert (np.asarray(await counts.read()) == 3).all()

    async with image.map():
        with pytest.raises(InvalidRequest, match=r"inputs\[0\]: bytes 0..1024 are inside map"):
            await (await jobs.submit(image, counts))
    with pytest.raises(DeviceFault, match="did not succeed"):
        async with counts.map():
            pass
    await (await jobs.submit(image, counts))
    assert level_counted(await counts.read()) == 5


async def test_a_cancelled_map_holds_nothing(daemon, jobs):
    image, counts = await jobs.ports(5)
    with daemon.device_paused():
        await jobs.submit(image, counts)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), counts.map():
                pass
    async with counts.map() as array:
        assert level_counted(array) == 5
    await eventually(lambda: not daemon.status().leased_bytes)


async def test_mapped_memory_is_punched_out_and_never_reused(daemon, near):
    tensor = await near.empty(IMAGE)
    async with tensor.map() as array:
        kept = array.view()
        kept[...] = 9
        await tensor.free()
        assert (kept == 9).all(), "the map is a lease"
    await near.alloc(0)
    assert not kept.any()

    async with evrun.connect(daemon.address) as other:
        others = [await (await HistogramJobs.prepare(other)).ports(8) for _ in range(4)]
        assert not kept.any()
        kept[...] = 1
        for image, counts in others:
            assert np.array_equal(await image.read(), flat(8))
            assert not np.asarray(await counts.read()).any()


async def test_a_session_that_ends_inside_a_map_says_so(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        mapping = (await client.empty(IMAGE)).map()
        await mapping.__aenter__()
        daemon.process.terminate()
        daemon.process.wait()  # blocks our event loop, so gRPC has not told us yet
        with pytest.raises(evrun.Unavailable):
            await mapping.__aexit__(None, None, None)


def test_a_shared_buffer_cannot_be_resized_or_resealed(daemon):
    with RawSession(daemon.stub) as session:
        session.attach()
        view = {"buffer": session.allocate(8192), "size": 8192}
        assert session.ask(map={"view": view, "send_descriptor": True}).mapped.writable
        _, (fd,), _, _ = socket.recv_fds(session.side, 8, 1)
        with open(fd, "r+b") as file, mmap.mmap(fd, 8192) as memory:
            assert os.fstat(fd).st_blocks * 512 == 8192
            for change in (
                lambda: file.truncate(0),
                lambda: file.truncate(1 << 20),
                lambda: fcntl.fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE),
            ):
                with pytest.raises(PermissionError):
                    change()
            memory[:2] = b"ok"
            session.ask(unmap={"command": 2})
            assert session.ask(read={"view": {**view, "size": 2}}).payload == b"ok"


async def test_arrays_are_staged_through_one_reused_buffer(daemon, near):
    image = noise((1080, 1920, 1))
    await near.run(ops.Histogram(), image)
    before = await near.status()
    for view in (image, image[::-1], np.asfortranarray(image), image[:9, :9]):
        assert np.array_equal((await near.run(ops.Histogram(), view))[0], counts_of(view))
    after = await near.status()
    assert after.staging_bytes == before.staging_bytes > image.size
    large = [[pool for pool in s.pools if pool.block_bytes > 4096] for s in (before, after)]
    assert large[0] == large[1], "the daemon took memory for inline bytes"


async def test_staging_is_not_reused_until_its_job_has_completed(daemon, near):
    jobs, counts = await HistogramJobs.prepare(near), await near.empty(COUNTS)
    with daemon.device_paused():
        cancelled = await jobs.plan.submit([flat(1)], [counts])
        await daemon.holds_jobs(1)
        cancelled.cancel()
        later = await jobs.plan.submit([flat(2)])
    assert level_counted(await counts.read()) == 1
    assert level_counted((await later)[0]) == 2


async def test_commands_keep_their_order_while_staging_grows(near):
    images = [np.full((600 * n, 600, 1), n, np.uint8) for n in (1, 2, 3)]
    counts = await near.empty(COUNTS)
    steps = []
    for image in images:
        steps += [near.run(ops.Histogram(), image, outputs=[counts]), counts.read()]
    *results, _ = await asyncio.gather(*steps, counts.free())
    assert [np.asarray(read).argmax() for read in results[1::2]] == [1, 2, 3]


def test_only_a_fresh_token_of_an_open_session_attaches(daemon):
    with RawSession(daemon.stub) as ended:
        stale = ended.welcome.side_socket.token
    eventually_sync(lambda: not any(not s.shared_memory for s in daemon.status().sessions))
    with RawSession(daemon.stub) as session:
        offer = session.welcome.side_socket
        assert stat.S_IMODE(Path(offer.path).parent.stat().st_mode) == 0o700
        assert "side socket" in session.ask(allocate={"staging": True}).error.message
        session.attach()
        for token in (offer.token, stale, b"?", offer.token + b"?"):
            with knock(offer.path, token) as stranger:
                assert stranger.recv(1) == b""
        assert session.ask(allocate={"staging": True}).allocated.handle


async def test_bytes_go_inline_when_the_side_socket_is_out_of_reach(start_daemon):
    daemon = start_daemon()
    (daemon.folder / "s.side/socket").unlink()
    async with evrun.connect(daemon.address) as client:
        assert not client.shared_memory
        assert level_counted((await client.run(ops.Histogram(), flat(4)))[0]) == 4


async def test_a_daemon_with_only_a_tcp_address_shares_memory_too(start_daemon):
    async with evrun.connect(start_daemon(listen=["127.0.0.1:0"]).address) as client:
        assert client.shared_memory
        assert level_counted((await client.run(ops.Histogram(), flat(4)))[0]) == 4


def test_the_blocking_sdk_maps(daemon):
    with evrun.sync.connect(daemon.address) as client:
        image = client.empty(IMAGE)
        with image.map() as array:
            array[...] = 3
        assert level_counted(client.run(ops.Histogram(), image)[0]) == 3


async def test_a_job_that_waits_for_credit_never_sees_a_map_half_ended(daemon, jobs):
    (image, counts), (other, spare) = await jobs.ports(0), await jobs.ports(1)

    async def fill_and_submit():
        async with image.map() as array:
            array[...] = 5
            for _ in range(256):
                await jobs.submit(other, spare)
            submitting = asyncio.create_task(jobs.submit(image, counts))
            await asyncio.sleep(0)  # lets it join the wait for credits
        return await submitting

    with daemon.device_paused():
        filling = asyncio.create_task(fill_and_submit())
        await daemon.holds_jobs(256)
    (outcome,) = await asyncio.gather(await filling, return_exceptions=True)
    assert isinstance(outcome, InvalidRequest) or level_counted(await counts.read()) == 5
    assert np.array_equal(await image.read(), flat(5))


async def test_a_refused_strided_write_spares_the_tensor_in_its_holes(client):
    buffer, half = await client.alloc(64), TensorSpec((8, 4), "uint8", Strided((8, 1)))
    left, right = buffer.tensor(half), buffer.tensor(half, 4)
    await right.write(np.full((8, 4), 9, np.uint8))
    async with buffer.tensor(TensorSpec((4,), "uint8")).map():
        with pytest.raises(InvalidRequest, match="inside map"):
            await left.write(np.ones((8, 4), np.uint8))
    await left.write(np.ones((8, 4), np.uint8))
    assert (np.asarray(await right.read()) == 9).all()


async def test_the_maps_in_one_buffer_are_bounded(near):
    buffer, byte = await near.alloc(65), TensorSpec((1,), "uint8")
    async with contextlib.AsyncExitStack() as maps:
        for offset in range(64):
            await maps.enter_async_context(buffer.tensor(byte, offset).map())
        with pytest.raises(evrun.ResourceExhausted, match="64 open maps"):
            await maps.enter_async_context(buffer.tensor(byte, 64).map())
