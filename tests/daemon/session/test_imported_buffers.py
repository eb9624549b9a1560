"""A client's own file descriptors as buffers."""

import asyncio
import contextlib
import fcntl
import mmap
import os
import socket

import numpy as np
import pytest

import evrun
from evrun import InvalidRequest, ResourceExhausted, TensorSpec, ops
from evrun.memfd import F_ADD_SEALS, F_SEAL_FUTURE_WRITE, F_SEAL_SHRINK, F_SEAL_WRITE
from tests.support.histograms import COUNTS, IMAGE, HistogramJobs, flat, level_counted
from tests.support.images import PreprocJob, noise
from tests.support.memfds import memfd
from tests.support.raw_session import RawSession


async def test_a_job_reads_and_writes_the_clients_own_memory(near):
    with memfd(flat(3).tobytes(), 2049) as fd:
        buffer = await near.import_fd(fd)
        assert buffer.nbytes == (await near.status()).allocated_bytes == 2049
        for level in (3, 4):
            await near.run(
                ops.Histogram(), buffer.tensor(IMAGE), outputs=[buffer.tensor(COUNTS, 1024)]
            )
            assert level_counted(np.frombuffer(os.pread(fd, 1024, 1024), np.int32)) == level
            os.pwrite(fd, flat(4).tobytes(), 0)
        async with buffer.tensor(IMAGE).map() as array:
            array[...] = 5
        await buffer.free()
        assert (await near.status()).allocated_bytes == 0
        assert os.pread(fd, 1024, 0) == flat(5).tobytes(), "it is not the daemon's to punch out"


async def test_two_imports_of_one_frame_are_one_buffer(daemon, near):
    jobs = await HistogramJobs.prepare(near)
    with memfd(flat(3).tobytes(), 4096) as fd:
        first, second = await near.import_fd(fd), await near.import_fd(fd)
        assert (await near.status()).allocated_bytes == 4096
        with pytest.raises(InvalidRequest, match="overlap"):
            await (await jobs.submit(first.tensor(IMAGE), second.tensor(COUNTS)))

        counts = await near.empty(COUNTS)
        with daemon.device_paused():
            await jobs.submit(first.tensor(IMAGE), counts)
            await first.free()
            await second.free()
            again = await near.import_fd(fd)
            write = asyncio.create_task(again.tensor(IMAGE).write(flat(9)))
            await asyncio.sleep(0)  # lets it send its command
            await jobs.heard()
            assert not write.done()
        await write
        assert level_counted(await counts.read()) == 3


async def test_a_read_only_frame_is_only_an_input(near):
    with memfd(flat(3).tobytes(), seals=F_SEAL_SHRINK | F_SEAL_WRITE) as fd:
        buffer = await near.import_fd(fd)
    image = buffer.tensor(IMAGE)
    for use in (
        image.write(flat(1)),
        near.run(ops.Histogram(), flat(1), outputs=[buffer.tensor(COUNTS)]),
    ):
        with pytest.raises(InvalidRequest, match="read-only"):
            await use
    async with image.map() as array:
        assert not array.flags.writeable
    assert level_counted((await near.run(ops.Histogram(), image))[0]) == 3


async def test_a_frame_that_is_sealed_later_fails_only_its_own_job(near):
    """The daemon's mapping stands, but the firmware can no longer make one."""
    with memfd(flat(3).tobytes()) as fd:
        image = (await near.import_fd(fd)).tensor(IMAGE)
        fcntl.fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE)
    with pytest.raises(ResourceExhausted, match="could not map"):
        await near.run(ops.Histogram(), image)
    assert level_counted((await near.run(ops.Histogram(), flat(1)))[0]) == 1


async def test_a_frame_that_changes_during_its_jobs_harms_nothing(near):
    source = noise((512, 512, 3))
    params = {"destination": (0, 0, 300, 300), "interpolation": "bicubic"}
    case = PreprocJob([source], (300, 300, 3), "uint8", "contiguous", params)
    restarts = (await near.status()).devices[0].restarts
    with memfd(source.tobytes()) as fd, mmap.mmap(fd, source.size) as memory:
        image = (await near.import_fd(fd)).tensor(TensorSpec(source.shape, "uint8"))
        running = asyncio.gather(
            *(near.run(case.op, image, outputs=[case.output]) for _ in range(20))
        )
        while not running.done():
            memory.madvise(mmap.MADV_REMOVE)
            memory[:] = source.tobytes()
            await asyncio.sleep(0)
        await running
        assert (await near.run(case.op, image, outputs=[case.output]))[
            0
        ].tobytes() == case.expected()
    assert (await near.status()).devices[0].restarts == restarts


async def test_what_cannot_be_relied_on_is_refused(near, tmp_path):
    (tmp_path / "frame").write_bytes(bytes(4096))
    with contextlib.ExitStack() as files:
        reader, writer = os.pipe()
        files.callback(os.close, reader)
        files.callback(os.close, writer)
        for fd, said in [
            (files.enter_context(memfd(b"x", seals=0)), "F_SEAL_SHRINK"),
            (files.enter_context(memfd(b"")), "at least one byte"),
            (files.enter_context((tmp_path / "frame").open("r+b")).fileno(), "memfd"),
            (reader, "memfd or a dma-buf"),
            (9999, "open file descriptor, got 9999"),
            (-1, "open file descriptor"),
            ("/dev/dma_heap/system", "integer"),
        ]:
            with pytest.raises(InvalidRequest, match=said) as refusal:
                await near.import_fd(fd)
            assert refusal.value.field == "fd"
        with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes"):
            await near.import_fd(files.enter_context(memfd(b"", 1 << 40)))
    assert (await near.status()).allocated_bytes == 0


async def test_importing_needs_shared_memory(daemon):
    async with evrun.connect(daemon.tcp_address, shared_memory=False) as far:
        with memfd(b"x") as fd, pytest.raises(evrun.Unsupported, match="shares memory"):
            await far.import_fd(fd)


def test_an_import_without_its_descriptor_is_refused(daemon):
    with RawSession(daemon.stub) as session:
        session.attach()
        session.side.send(b"not a descriptor")
        assert session.ask(adopt={}).error.field == "fd"
        assert session.allocate(1)


async def test_a_frame_that_has_grown_is_not_taken_for_the_old_one(near):
    with memfd(b"", 4096) as fd:
        first = await near.import_fd(fd)
        os.ftruncate(fd, 8192)
        with pytest.raises(InvalidRequest, match="as 4096 writable bytes, got 8192"):
            await near.import_fd(fd)
        await first.free()
        assert (await near.import_fd(fd)).nbytes == 8192


def test_only_a_new_writable_memfd_is_adopted_as_staging(daemon):
    def adopt(fd, command_id, staging=True):
        socket.send_fds(session.side, [command_id.to_bytes(8, "little")], [fd])
        return session.ask(adopt={"staging": staging})

    sealed = F_SEAL_SHRINK | F_SEAL_WRITE
    with RawSession(daemon.stub) as session, memfd(b"mine") as fd, memfd(b"?", 1, sealed) as fixed:
        session.attach()
        staging = {"buffer": adopt(fd, 1).allocated.handle, "size": 4}
        assert daemon.status().staging_bytes == 4
        assert "must be new to the session" in adopt(fd, 2).error.message
        assert "got a read-only one" in adopt(fixed, 3).error.message
        assert "is staging already" in adopt(fd, 4, staging=False).error.message
        view = {"buffer": session.allocate(4), "size": 4}
        session.ask(write={"view": view}, payload=b"ours")
        session.ask(read={"view": view, "destination": staging})
        session.ask(free={"handle": staging["buffer"]})
        assert (daemon.status().staging_bytes, os.pread(fd, 4, 0)) == (0, b"ours")
