"""Every call is cancelled at each of its awaits in turn, and must leave nothing behind."""

import asyncio
import contextlib
import itertools
import signal

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, TensorSpec, ops
from evrun.client.shared_loop import SharedLoop
from tests.support.cancelling import Interrupted, drop_staging, take_credits
from tests.support.histograms import COUNTS, IMAGE, HistogramJobs, flat, level_counted
from tests.support.memfds import memfd
from tests.support.processes import new_children, open_descriptors, process_ids
from tests.support.signals import ctrl_c_when, handling
from tests.support.waiting import eventually


def counting_graph():
    graph = evrun.Graph()
    graph.output(counts=graph.add(ops.Histogram(), graph.input("image", IMAGE))[0])
    return graph


async def invert(tensor):
    async with tensor.map() as array:
        array[...] = ~array


class Scene:
    @classmethod
    async def of(cls, client, fd):
        scene = cls()
        scene.client, scene.fd, scene.jobs = client, fd, await HistogramJobs.prepare(client)
        scene.image, scene.counts = await scene.jobs.ports(1)
        return scene


CALLS = {
    "alloc": lambda s: s.client.alloc(4096),
    "empty": lambda s: s.client.empty(IMAGE),
    "import_fd": lambda s: s.client.import_fd(s.fd),
    "prepare": lambda s: s.client.prepare(ops.Histogram(), [IMAGE]),
    "prepare a graph": lambda s: s.client.prepare(counting_graph()),
    "run": lambda s: s.client.run(ops.Histogram(), flat(2)),
    "run on the device": lambda s: s.client.run(ops.Histogram(), s.image, outputs=[s.counts]),
    "run a graph": lambda s: s.client.run(counting_graph(), flat(2), outputs=[s.counts]),
    "run with a timeout": lambda s: s.client.run(ops.Histogram(), flat(2), timeout=100),
    "submit": lambda s: s.jobs.plan.submit([flat(2)], [s.counts]),
    "read": lambda s: s.image.read(),
    "write": lambda s: s.image.write(flat(2)),
    "map": lambda s: invert(s.image),
    "status": lambda s: s.client.status(),
}


async def holdings(daemon, client):
    """What the daemon holds, once it has heard everything and finished it."""
    await (await client.alloc(0)).free()
    await eventually(lambda: not client._reconnector.latest.queue._unanswered)
    drop_staging(client)
    await (await client.alloc(0)).free()
    status = daemon.status()
    session = status.sessions[-1]
    return session.buffers, session.plans, session.memory_bytes, status.leased_bytes


@pytest.mark.parametrize("has_credit", [True, False], ids=["at once", "in line"])
async def test_no_cancel_leaves_anything(daemon, client, has_credit):
    with memfd(b"", 4096) as fd:
        scene = await Scene.of(client, fd)
        before, descriptors = await holdings(daemon, client), open_descriptors()
        for name, call in CALLS.items():
            if name == "import_fd" and not client.shared_memory:
                continue
            for point in itertools.count():
                if not has_credit:
                    give_back = take_credits(client)
                attempt = Interrupted(call(scene), point)  # kept, with its frames, while we check
                if not has_credit:
                    await asyncio.sleep(0)
                    give_back()
                has_landed = await attempt.ended()
                if not has_landed and hasattr(made := attempt.task.result(), "free"):
                    await made.free()
                where = f"{name} at point {point}"
                assert await holdings(daemon, client) == before, where
                assert open_descriptors() == descriptors, where
                await scene.image.write(flat(point))
                await (await scene.jobs.submit(scene.image, scene.counts))
                assert level_counted(await scene.counts.read()) == point, where
                drop_staging(client)
                if not has_landed:
                    break
            assert point > 2 or name == "submit", f"{name} never suspended"


async def test_a_cancelled_free_still_frees(daemon, client):
    before = await holdings(daemon, client)
    for point in (1, 2):
        for owned in (await client.alloc(1), await client.prepare(ops.Histogram(), [IMAGE])):
            assert await Interrupted(owned.free(), point).ended()
        assert await holdings(daemon, client) == before


@pytest.mark.parametrize("point", [1, 2])
async def test_a_cancel_while_leaving_a_map_loses_no_change(client, point):
    tensor, block = await client.empty(IMAGE), contextlib.AsyncExitStack()
    (await block.enter_async_context(tensor.map()))[...] = 7
    give_back = take_credits(client)
    leaving = Interrupted(block.aclose(), point)
    await asyncio.sleep(0)
    await asyncio.sleep(0)  # lets the cancel arrive
    give_back()
    assert await leaving.ended() != client.shared_memory
    assert np.array_equal(await tensor.read(), flat(7))


async def test_a_cancelled_call_takes_nothing_from_the_next(start_daemon):
    daemon = start_daemon("--session-memory-bytes=8MiB", "--session-plans=1")
    async with evrun.connect(daemon.address) as client:
        running = client.run(ops.Histogram(), np.zeros((2048, 2048, 1), np.uint8))
        assert await Interrupted(running, 1).ended()
        await client.alloc(0)
        assert daemon.status().staging_bytes == 0
        for make in (lambda: client.alloc(7 << 20), lambda: client.prepare(counting_graph())):
            for point in (1, 2):
                assert await Interrupted(make(), point).ended()
                await (await make()).free()


@pytest.mark.parametrize("shared_memory", [True, False])
async def test_no_cancel_of_connect_or_close_leaves_a_connection(daemon, shared_memory):
    descriptors, kept = open_descriptors(), []
    for point in itertools.count():
        kept.append(Interrupted(evrun.connect(daemon.address, shared_memory=shared_memory), point))
        if not await kept[-1].ended():
            await kept[-1].task.result().close()
            break
    for point in itertools.count(1):
        client = await evrun.connect(daemon.address, shared_memory=shared_memory)
        kept += [client, await client.alloc(1), Interrupted(client.close(), point)]
        if not await kept[-1].ended():
            break
    assert len(kept) > 10
    await eventually(lambda: open_descriptors() <= descriptors, "the connections to close")
    daemon.wait_until_empty()


async def test_a_cancelled_start_leaves_no_private_daemon():
    processes = process_ids()
    for point in (1, 2, 3):
        assert await Interrupted(evrun.local(), point).ended()
        assert not new_children(processes)


async def test_a_cancel_while_a_session_is_renewed_leaves_one_session(daemon, near):
    for point in itertools.count():
        await near._reconnector.latest.close()
        attempt = Interrupted(near.alloc(4096), point)
        if not await attempt.ended():
            break
        assert await holdings(daemon, near) == (0, 0, 0, 0)
        assert len(daemon.status().sessions) == 2  # and the one that warms the process
    assert point > 4


def test_ctrl_c_invalidates_the_outputs_of_a_job_that_waits(daemon):
    with evrun.sync.connect(daemon.address) as client:
        counts = client.empty(COUNTS)
        client.run(ops.Histogram(), flat(1), outputs=[counts])
        session, give_back = client._inner._reconnector.latest, take_credits(client._inner)
        with ctrl_c_when(lambda: session.queue._waiting):
            client.run(ops.Histogram(), flat(2), outputs=[counts])
        session.queue.loop.call_soon_threadsafe(give_back)
        with pytest.raises(DeviceFault, match="cancelled before it ran"):
            counts.read()


def test_ctrl_c_takes_back_a_result_that_has_come(daemon, monkeypatch):
    """A notebook keeps the last traceback, so nothing may wait for the collector."""
    results = []

    def too_late(run):
        def interrupted(*arguments):
            monkeypatch.undo()
            results.append(run(*arguments))
            signal.raise_signal(signal.SIGUSR1)
            return results[-1]

        return interrupted

    def interrupt(call):
        for name in ("_run_here", "_run_as_task"):
            monkeypatch.setattr(SharedLoop, name, too_late(getattr(SharedLoop, name)))
        with handling(signal.SIGUSR1, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
            call()

    with evrun.sync.connect(daemon.address) as client, memfd(b"", 4096) as fd:
        image = client.empty(IMAGE)
        interrupt(lambda: evrun.sync.connect(daemon.address))
        interrupt(lambda: client.alloc(1))
        interrupt(lambda: client.empty(TensorSpec((1,), "uint8")))
        interrupt(lambda: client.import_fd(fd))
        interrupt(lambda: client.prepare(ops.Histogram(), [IMAGE]))
        interrupt((block := image.map()).__enter__)
        _, session = daemon.status().sessions
        assert (session.buffers, session.plans, len(results)) == (1, 0, 6)
        assert not np.asarray(image.read()).any(), f"{block} is not open"
