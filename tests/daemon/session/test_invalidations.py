"""A job or a write that ends before the SDK sends it leaves no old result."""

import asyncio
import inspect
import itertools

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, InvalidRequest, ResourceExhausted, Strided, TensorSpec, ops
from tests.support.cancelling import Interrupted, drop_staging, take_credits
from tests.support.histograms import COUNTS, IMAGE, flat, level_counted
from tests.support.waiting import eventually

HISTOGRAM = ops.Histogram()
OVER_QUOTA = np.broadcast_to(np.uint8(0), (40000, 40000, 1))


def counting_graph():
    graph = evrun.Graph()
    graph.output(counts=graph.add(HISTOGRAM, graph.input("image", IMAGE))[0])
    return graph


def writers(jobs, counts):
    return [
        lambda **options: jobs.client.run(HISTOGRAM, flat(2), outputs=[counts], **options),
        lambda **options: jobs.plan.submit([flat(2)], [counts], **options),
        lambda **options: jobs.client.run(
            counting_graph(), image=flat(2), outputs={"counts": counts}, **options
        ),
        lambda: counts.write(np.zeros(256, np.int32)),
    ]


@pytest.fixture
async def counts(client):
    return await client.empty(COUNTS)


async def count_ones(client, counts):
    await client.run(HISTOGRAM, flat(1), outputs=[counts])


async def require_invalid(tensor, reason):
    with pytest.raises(DeviceFault, match=f"did not succeed .*{reason}"):
        await tensor.read()


async def test_after_each_refusal_of_the_sdk(client, jobs, counts):
    run, submit, out = client.run, jobs.plan.submit, [counts]
    for call, reason in [
        (lambda: run(HISTOGRAM, np.zeros((4, 4, 1)), outputs=out), "float64"),
        (lambda: run(HISTOGRAM, np.ma.masked_equal(flat(1), 1), outputs=out), "hides"),
        (lambda: run(HISTOGRAM, outputs=out), "takes 1"),
        (lambda: run(ops.Histogram, flat(2), outputs=out), "operation"),
        (lambda: run(HISTOGRAM, flat(2), outputs=counts), "must be a list"),
        (lambda: run(HISTOGRAM, flat(2), outputs=[None, counts]), "NoneType"),
        (lambda: run(HISTOGRAM, flat(2), outputs=out * 100_000), "got 100000"),
        (lambda: run(HISTOGRAM, flat(2), outputs=out, target="gpu"), "target"),
        (lambda: run(HISTOGRAM, flat(2), outputs=out, timeout=-1), "timeout"),
        (lambda: run(HISTOGRAM, outputs=out, **{"\ud800" * 2**22: 0}), r"\?\?\?"),
        (lambda: run(HISTOGRAM, OVER_QUOTA, outputs=out), "session_memory_bytes"),
        (lambda: run(counting_graph(), outputs={"counts": counts}), "was not given"),
        (lambda: run(counting_graph(), flat(2), outputs={"count": counts}), "not 'count'"),
        (lambda: submit([flat(2)[1:]], out), "shape"),
        (lambda: submit([flat(2)], outputs=out, timeout="soon"), "timeout"),
        (lambda: counts.write(np.zeros(255, np.int32)), "shape"),
        (lambda: counts.write([0] * 256), "got list"),
    ]:
        await count_ones(client, counts)
        with pytest.raises(evrun.Error):
            await call()
        await require_invalid(counts, reason)


async def test_after_an_exception_from_the_callers_own_array(client, counts):
    class Broken:
        def __array__(self, *_, **__):
            raise KeyError("its file has gone")

    await count_ones(client, counts)
    with pytest.raises(KeyError):
        await client.run(HISTOGRAM, Broken(), outputs=[counts])
    await require_invalid(counts, "its file has gone")


async def test_after_a_cancel_before_the_first_step(client, jobs, counts):
    for call in writers(jobs, counts):
        await count_ones(client, counts)
        assert await Interrupted(call(), 0).ended()
        await require_invalid(counts, "cancelled before it ran")
        await count_ones(client, counts)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(), 0)
        await require_invalid(counts, "cancelled before it ran")
    assert inspect.iscoroutinefunction(client.run)


async def test_a_task_that_never_starts_spares_only_the_calls_made_after_it(client, jobs, counts):
    for call, other in itertools.product(writers(jobs, counts), repeat=2):
        replaced = asyncio.create_task(call())
        replaced.cancel()
        await other()
        await asyncio.wait([replaced])
        assert np.asarray(await counts.read())[2] in (0, 1024)

        earlier, last = asyncio.create_task(other()), asyncio.create_task(call())
        last.cancel()
        await asyncio.wait([earlier, last])
        await require_invalid(counts, "cancelled before it ran")


async def test_a_task_that_never_starts_invalidates_what_no_later_call_wrote(client, counts):
    half = TensorSpec((128,), "int32")
    replaced = asyncio.create_task(client.run(HISTOGRAM, flat(2), outputs=[counts]))
    replaced.cancel()
    await counts.buffer.tensor(half).write(np.full(128, 7, np.int32))
    assert (np.asarray(await counts.buffer.tensor(half).read()) == 7).all()
    await require_invalid(counts.buffer.tensor(half, 512), "cancelled before it ran")


async def test_thousands_of_outputs_in_one_buffer_are_joined_at_the_smallest_gaps(client):
    buffer, byte = await client.alloc(1 << 16), TensorSpec((1,), "uint8")
    outputs = [buffer.tensor(byte, at) for at in (*range(0, 8000, 2), *range(9000, 17000, 2))]
    with pytest.raises(InvalidRequest):
        await client.run(HISTOGRAM, flat(2), outputs=outputs)
    for output in (*outputs[::250], outputs[3999], outputs[-1]):
        await require_invalid(output, "got 8000")
    for between in (7999, 8999, 16999):
        assert (await buffer.tensor(byte, between).read()).tobytes() == b"\0"


async def test_after_a_cancel_while_staging_is_allocated(near):
    counts = await near.empty(COUNTS)
    await count_ones(near, counts)
    drop_staging(near)
    assert await Interrupted(near.run(HISTOGRAM, flat(2), outputs=[counts]), 1).ended()
    await require_invalid(counts, "cancelled before it ran")


async def test_after_a_timeout_while_it_waits_for_a_credit(client, jobs, counts):
    for call in writers(jobs, counts)[:3]:
        await count_ones(client, counts)
        give_back = take_credits(client)
        with pytest.raises(evrun.DeadlineExceeded, match="could not be sent"):
            await call(timeout=0.001)
        give_back()
        await require_invalid(counts, "could not be sent")


async def test_it_keeps_its_place_in_the_order(client, jobs, counts):
    for call in writers(jobs, counts):
        await count_ones(client, counts)
        give_back = take_credits(client)
        before, cancelled, after, rewrite, last = (
            asyncio.create_task(step)
            for step in (
                counts.read(),
                call(),
                counts.read(),
                client.run(HISTOGRAM, flat(3), outputs=[counts]),
                counts.read(),
            )
        )
        await asyncio.sleep(0)  # lets them join the line
        cancelled.cancel()
        give_back()  # before the task has heard
        assert level_counted(await before) == 1
        with pytest.raises(DeviceFault, match="cancelled before it ran"):
            await after
        await rewrite
        assert level_counted(await last) == 3


async def test_it_spares_its_own_inputs_and_open_maps(client, counts):
    await counts.write(np.arange(256, dtype=np.int32))
    quarter = TensorSpec((64,), "uint32")
    read, mapped, lost, _ = (counts.buffer.tensor(quarter, 256 * n) for n in range(4))
    async with mapped.map() as array:
        array[...] = 7
        give_back = take_credits(client)  # so the map ends while the refusal waits in line
        with pytest.raises(InvalidRequest):
            await client.run(ops.Scan(), values=[read], outputs=[counts])
        asyncio.get_running_loop().call_soon(give_back)
    assert np.asarray(await read.read()).tolist() == list(range(64))
    assert (np.asarray(await mapped.read()) == 7).all()
    await require_invalid(lost, "")


@pytest.mark.parametrize("ending", ["refused by the SDK", "refused by the daemon", "cancelled"])
async def test_a_strided_write_invalidates_its_own_elements(client, ending):
    buffer, half = await client.alloc(64), TensorSpec((8, 4), "uint8", Strided((8, 1)))
    left, right, row = buffer.tensor(half), buffer.tensor(half, 4), TensorSpec((4,), "uint8")
    ones = np.ones(half.shape, np.uint8)
    if ending == "cancelled":
        give_back = take_credits(client)
        assert await Interrupted(left.write(ones), 1).ended()
        give_back()
    else:
        async with buffer.tensor(row, 24).map():
            with pytest.raises(InvalidRequest):
                await left.write(ones if "daemon" in ending else ones.T)
        assert not np.asarray(await buffer.tensor(row, 24).read()).any()
    shifted = buffer.tensor(half, 3)
    for tensor in (left, shifted, buffer.tensor(row), buffer.tensor(row, 56)):
        await require_invalid(tensor, "")
    assert not np.asarray(await right.read()).any()
    await left.write(ones)
    assert np.asarray(await shifted.read()).tolist() == [[1, 0, 0, 0]] * 8


async def test_a_plan_of_a_lost_session_invalidates_outputs_of_the_next(start_daemon):
    daemon = start_daemon()
    async with evrun.connect(daemon.address) as client:
        plan, image = await client.prepare(HISTOGRAM, [IMAGE]), await client.empty(IMAGE)
        client._reconnector.latest.transport._stream._call.cancel()
        await eventually(lambda: client._reconnector.latest.is_lost)
        counts = await client.empty(COUNTS)
        for call in (
            plan.submit([flat(2)], [counts]),
            client.run(HISTOGRAM, image, outputs=[counts]),
        ):
            await count_ones(client, counts)
            with pytest.raises(evrun.Unavailable):
                await call
            await require_invalid(counts, "lost session")


@pytest.mark.parametrize("by_sdk", [True, False], ids=["by the SDK", "by the daemon"])
async def test_any_number_of_refusals_may_wait_behind_a_job(daemon, near, by_sdk):
    plan, image = await near.prepare(HISTOGRAM, [IMAGE]), await near.empty(IMAGE)
    counts, freed = await near.empty(COUNTS), await near.empty(IMAGE)
    await freed.free()
    await count_ones(near, counts)

    async def refuse():
        with pytest.raises(InvalidRequest):
            await (await plan.submit([None if by_sdk else freed], [counts]))

    with daemon.device_paused():
        await plan.submit([image], [counts])
        for _ in range(8):
            await asyncio.gather(*(refuse() for _ in range(128)))
        await near.prepare(HISTOGRAM, [IMAGE])  # the daemon has heard them
        more = asyncio.gather(*(refuse() for _ in range(300)))
        await asyncio.sleep(0)  # lets them start
        await eventually(lambda: near._reconnector.latest.queue._waiting)
    await more
    await require_invalid(counts, "inputs")
    assert not np.asarray(await image.read()).any()


async def test_a_refusal_for_quota_is_raised_by_submit(client, counts):
    plan = await client.prepare(HISTOGRAM, [OVER_QUOTA])
    with pytest.raises(ResourceExhausted, match=r"^session_memory_bytes"):
        await plan.submit([OVER_QUOTA], [counts])
    await require_invalid(counts, "session_memory_bytes")
