"""Whatever a session makes the daemon hold is inside one budget."""

import asyncio
import contextlib

import numpy as np
import pytest

import evrun
from evkernels.admission import Request
from evrun import ResourceExhausted, TensorSpec, ops
from evrun.v1 import job_pb2
from evrun.wire.convert import encode
from tests.support.daemon import Daemon
from tests.support.histograms import IMAGE, flat, level_counted
from tests.support.raw_session import RawSession
from tests.support.waiting import eventually, eventually_sync

MIB = 1 << 20
BUDGET = 32 * MIB
COUNTS = TensorSpec((256,), "int32")


@pytest.fixture(scope="module")
def _small(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("small"), f"--memory-bytes={BUDGET}") as running:
        yield running


@pytest.fixture
def small(_small):
    yield _small
    eventually_sync(lambda: not _small.status().sessions)
    with RawSession(_small.stub) as first, RawSession(_small.stub) as second:
        for session in (first, second):  # so nothing is still counted
            eventually_sync(lambda session=session: session.allocate(BUDGET // 2))
    eventually_sync(lambda: not _small.status().sessions)
    _small.wait_until_empty()


@contextlib.contextmanager
def budget_filled(daemon):
    """Other sessions take all that they can. Gives how much that is."""
    sessions = len(daemon.status().sessions)
    with contextlib.ExitStack() as stack:
        taken = 0
        for session in [stack.enter_context(RawSession(daemon.stub)) for _ in range(3)]:
            for size in (1 << power for power in range(24, 11, -1)):
                while session.allocate(size):
                    taken += size
        assert session.ask(allocate={"size": 1}).error.message.startswith("memory_bytes")
        yield taken
    eventually_sync(lambda: len(daemon.status().sessions) <= sessions)


def chain(spec):
    """A graph with one intermediate as large as its input, and a workspace."""
    graph = evrun.Graph()
    size = (0, 0, spec.shape[1], spec.shape[0])
    resize = ops.Preproc(destination=size, input_format="gray", output_format="gray")
    (copy,) = graph.add(resize, graph.input("x", spec), outputs=[spec])
    graph.output(counts=graph.add(ops.Histogram(), copy)[0])
    return graph


async def test_plans_count_until_they_and_their_jobs_have_gone(small):
    async with evrun.connect(small.address) as client:
        plans, column = [], [TensorSpec((1,), "uint32")] * 1024

        async def prepare_many():
            for _ in range(100):
                plans.append(await client.prepare(ops.Reduce(kind="sum"), [column]))

        with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes"):
            await prepare_many()
        assert small.status().sessions[0].memory_bytes > BUDGET // 2 - 4 * MIB
        chunk, total = await client.empty(column[0]), await client.empty(plans[0].outputs[0])
        for plan in plans[1:]:
            await plan.free()
        with small.device_paused():
            job = await plans[0].submit([[chunk] * 1024], [total])
            await plans[0].free()
            kept = small.status().sessions[0].memory_bytes
        await job
        assert small.status().sessions[0].memory_bytes < 16384 < MIB // 16 < kept


async def test_a_prepared_job_on_its_own_buffers_outlasts_a_full_budget(small, connect):
    spec = TensorSpec((1024, 1024, 1), "uint8")
    async with connect(small.address) as client:
        image, counts = await client.empty(spec), await client.empty(COUNTS)
        plan = await client.prepare(chain(spec))
        with budget_filled(small) as taken:
            assert taken > BUDGET - 3 * MIB, "the reserve is for one job"
            for job in [await plan.submit([image], [counts]) for _ in range(300)]:
                await job
        assert np.asarray(await counts.read())[0] == MIB


@pytest.mark.parametrize("shared_memory", [True, False])
async def test_a_running_client_keeps_what_its_arrays_need(small, shared_memory):
    image = np.full((1024, 2048, 1), 7, np.uint8)
    async with evrun.connect(small.address, shared_memory=shared_memory) as client:
        await client.run(ops.Histogram(), image)
        with budget_filled(small):
            results = await asyncio.gather(*(client.run(ops.Histogram(), image) for _ in range(6)))
    assert [np.asarray(result[0])[7] for result in results] == [image.size] * 6


async def test_a_refusal_does_not_cost_a_client_its_reserve(small):
    async with evrun.connect(small.address, shared_memory=False) as client:
        await client.run(ops.Histogram(), np.zeros((1024, 2048, 1), np.uint8))
        with budget_filled(small):
            with pytest.raises(ResourceExhausted, match=r"^memory_bytes"):
                await client.alloc(15 * MIB)
            with budget_filled(small) as more:
                assert more == 0


async def test_jobs_wait_for_the_memory_of_their_own_session(small, connect):
    spec = TensorSpec((2048, 2048, 1), "uint8")
    async with connect(small.address) as client:
        image, plan = await client.empty(spec), await client.prepare(chain(spec))
        with small.device_paused():
            jobs = [await plan.submit([image]) for _ in range(6)]
            await small.holds_jobs(2)
        assert [np.asarray((await job)[0])[0] for job in jobs] == [4 * MIB] * 6
        held = await client.alloc(10 * MIB)
        with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes: 4194304 more"):
            await (await plan.submit([image]))
        await held.free()


def test_replies_that_have_not_left_count(small, transport):
    with RawSession(small.stub, transport) as reader:
        reader.ask(submit=(job := histogram_job(reader)))
        view = {"buffer": job["outputs"][0]["view"]["buffer"], "size": MIB}
        with small.device_paused():
            reader.send(submit=job)
            for _ in range(4):
                reader.send(read={"view": view})
            reader.ask(cancel={})
            with budget_filled(small) as taken:
                assert BUDGET - 6 * MIB < taken < BUDGET - 4.5 * MIB
        assert sum(len(reader.reply().payload) for _ in range(5)) == 4 * MIB


def test_a_payload_counts_as_it_arrives(small, transport):
    with RawSession(small.stub, transport) as writer:
        view = {"buffer": writer.allocate(4 * MIB), "size": 4 * MIB}
        writer.send(write={"view": view}, payload_size=4 * MIB, payload=bytes(MIB))
        writer.send(payload=bytes(MIB))

        def is_counted():
            with budget_filled(small) as taken:
                return taken < BUDGET - 5.5 * MIB

        eventually_sync(is_counted)


@pytest.mark.parametrize("what", ["payload", "request"])
def test_a_command_too_large_is_refused_alone_and_leaves_no_old_result(small, what, transport):
    with RawSession(small.stub, transport) as session:
        job = histogram_job(session)
        assert session.ask(submit=job).HasField("completed")
        read = {"view": {**job["outputs"][0]["view"], "size": 1024}}
        with budget_filled(small):
            if what == "payload":
                large = {"submit": {**job, "inputs": [{}]}, "payload": bytes(MIB)}
            else:
                large = {"submit": {**job, "request": {"input_ports": ["image"] * 100_000}}}
            assert session.ask(**large).error.message.startswith("memory_bytes")
            assert "did not succeed (memory_bytes" in session.ask(read=read).error.message
            assert session.ask(submit=job).HasField("completed")
            assert level_counted(np.frombuffer(session.ask(read=read).payload, np.int32)) == 0


async def test_cached_bindings_give_way_to_their_own_session(small):
    async with evrun.connect(small.address, shared_memory=False) as client:
        for rows in range(1, 100):
            await client.run(ops.Histogram(), flat(1)[:1].repeat(rows, 0))
        await eventually(lambda: small.status().sessions[0].memory_bytes > 0)
        assert (await client.alloc(BUDGET // 2)).nbytes == BUDGET // 2


def histogram_job(session):
    image, counts = ({"view": {"buffer": session.allocate(n), "size": n}} for n in (4096, MIB))
    request = encode(Request(ops.Histogram(), (IMAGE,)), job_pb2.Request())
    return {"request": request, "inputs": [image], "outputs": [counts]}


async def test_a_session_that_closes_while_its_jobs_end_leaves_nothing(small):
    for _ in range(5):
        async with evrun.connect(small.address) as client:
            image, plan = await client.empty(IMAGE), await client.prepare(ops.Histogram(), [IMAGE])
            for _ in range(250):
                await plan.submit([image])
    await eventually(lambda: not small.status().sessions)
    assert not small.events("call failed unexpectedly")


async def test_a_wide_prepared_job_keeps_its_reserve_when_its_session_is_at_its_quota(small):
    chunk = TensorSpec((1,), "uint32")
    async with evrun.connect(small.address) as client:
        plan = await client.prepare(ops.Reduce(kind="sum"), [[chunk] * 1024])
        one, total = await client.empty(chunk), await client.empty(plan.outputs[0])
        held = []
        for power in range(23, 11, -1):
            with contextlib.suppress(ResourceExhausted):
                held.append(await client.alloc(1 << power))
        assert small.status().sessions[0].memory_bytes > BUDGET // 2 - MIB // 16
        with budget_filled(small):
            await (await plan.submit([[one] * 1024], [total]))


async def test_a_refused_write_at_the_end_of_a_map_leaves_no_old_values(small):
    with RawSession(small.stub) as session:
        view = {"buffer": session.allocate(MIB), "size": MIB}
        unmap = {"command": session.ask(map={"view": view}).id}
        with budget_filled(small):
            reply = session.ask(write={"view": view, "unmap": unmap}, payload=bytes(MIB))
        assert reply.error.message.startswith("memory_bytes")
        session.ask(unmap=unmap)
        read = {"view": {**view, "size": 1024}}
        assert "did not succeed (memory_bytes" in session.ask(read=read).error.message


async def test_a_job_that_times_out_while_it_waits_for_memory_never_runs(small, connect):
    spec = TensorSpec((2048, 2048, 1), "uint8")
    async with connect(small.address) as client:
        image, counts = await client.empty(spec), await client.empty(COUNTS)
        plan, held = await client.prepare(chain(spec)), await client.alloc(6 * MIB)
        with small.device_paused():
            first = await plan.submit([image])
            with pytest.raises(evrun.DeadlineExceeded):
                await (await plan.submit([image], [counts], timeout=0.01))
            async with asyncio.timeout(5):
                await held.free()  # the daemon reads on
        await first
        with pytest.raises(evrun.DeviceFault, match="did not reach the device"):
            await counts.read()
