"""Ways in which gRPC is known to surprise."""

import asyncio
import sys
import threading

import grpc
import numpy as np
import pytest

import evrun
from evrun import TensorSpec, ops
from reference.histogram import counts_of
from tests.daemon.rpc.test_execute import histogram
from tests.daemon.session.test_session import INLINE_JOB
from tests.support.histograms import PAGE, flat, level_counted
from tests.support.images import noise
from tests.support.raw_session import RawSession
from tests.support.waiting import AMPLE_SECONDS, eventually_sync

EXECUTE = "/evrun.v1.RuntimeService/Execute"
DEADLINE_EXCEEDED = 4


async def test_cancelling_tasks_at_any_moment_leaves_the_stream_alive(client):
    image = noise((1200, 1200, 1))
    tensor = await client.empty(TensorSpec(image.shape, "uint8"))
    for steps in range(12):
        tasks = [
            asyncio.create_task(call)
            for call in (
                client.run(ops.Histogram(), image),
                tensor.write(image),
                client.alloc(1),
                client.prepare(ops.Histogram(), [tensor]),
            )
        ]
        for _ in range(steps**2):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            assert not isinstance(outcome, Exception)
    assert np.array_equal((await client.run(ops.Histogram(), image))[0], counts_of(image))


async def test_tasks_that_write_at_once_lose_nothing(client):
    images = [np.full((400 * (level % 4) + 1, 1000, 1), level, np.uint8) for level in range(40)]
    results = await asyncio.gather(*(client.run(ops.Histogram(), image) for image in images))
    for image, (counts,) in zip(images, results, strict=True):
        assert np.array_equal(counts, counts_of(image))


@pytest.mark.parametrize("shape", [(1080, 1920, 3), (2160, 3840, 3)])
async def test_frames_over_4_mib_travel_both_ways(client, shape):
    frame = noise(shape)
    op = ops.Preproc(destination=(0, 0, shape[1], shape[0]), interpolation="identity")
    (same,) = await client.run(op, frame, outputs=[TensorSpec(shape, "uint8")])
    assert np.array_equal(same, frame)


async def test_an_exception_from_the_callers_data_is_raised_as_it_is(client):
    class Broken(evrun.Tensor):
        @property
        def _storage(self):
            raise ZeroDivisionError("the caller's own")

        @_storage.setter
        def _storage(self, _):
            pass

    with pytest.raises(ZeroDivisionError, match="caller's own"):
        await client.run(ops.Histogram(), Broken(TensorSpec((1, 1, 1), "uint8"), b"x"))
    assert level_counted((await client.run(ops.Histogram(), flat(3)))[0]) == 3


def test_a_call_past_its_deadline_keeps_its_buffers(daemon):
    daemon.stub.Execute(histogram())
    with daemon.device_paused():
        call = daemon.stub.Execute.future(histogram(), timeout=AMPLE_SECONDS)
        eventually_sync(lambda: daemon.status().devices[0].busy)
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert daemon.status().leased_bytes == 2 * PAGE


def test_the_daemon_keeps_a_deadline_for_a_client_that_does_not(daemon):
    job = {"payload": flat(3).tobytes(), "submit": {**INLINE_JOB, "timeout_seconds": 0.05}}
    with RawSession(daemon.stub) as session:
        session.ask(**{**job, "submit": INLINE_JOB})
        with daemon.device_paused():
            running = session.send(**{**job, "submit": INLINE_JOB})
            assert session.ask(**job).error.code == DEADLINE_EXCEEDED
        assert session.reply().id == running
        refused = session.ask(**{**job, "submit": {**INLINE_JOB, "timeout_seconds": float("nan")}})
        assert refused.error.field == "timeout_seconds"


def test_completions_share_messages(daemon):
    with RawSession(daemon.stub) as session:
        job = {"submit": INLINE_JOB, "payload": flat(3).tobytes()}
        session.ask(**job)
        with daemon.device_paused():
            for _ in range(200):
                session.send(**job)
            eventually_sync(lambda: daemon.status().jobs_in_flight == 200)
        sizes = []
        while sum(sizes) < 200:
            sizes.append(len(next(session.call).replies))
        assert max(sizes) > 1


def test_a_long_value_is_not_echoed_whole(daemon):
    message = histogram()
    message.request.inputs[0].shape.extend([2**62] * 4000)
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.stub.Execute(message)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert len(refusal.value.details()) < 1000


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"\x12\x00" * 1_000_000, "inputs: must have at most 8256"),
        (b"\x0a\x80\x89\x7a" + b"\x12\x00" * 1_000_000, "request: must be at most"),
    ],
    ids=["inputs", "specs"],
)
def test_a_million_empty_entries_never_become_objects(daemon, data, said):
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.channel.unary_unary(EXECUTE)(data)
    assert said in refusal.value.details()


def test_an_oversized_session_message_ends_only_its_session(daemon):
    with RawSession(daemon.stub) as session, RawSession(daemon.stub) as other:
        session.send(payload=bytes(3 << 20))
        with pytest.raises(grpc.RpcError, match="in pieces"):
            session.reply()
        assert other.allocate(1)


def test_a_client_that_never_reads_delays_nobody(daemon):
    with RawSession(daemon.stub) as deaf, RawSession(daemon.stub) as other:
        view = {"buffer": deaf.allocate(1 << 20), "size": 1 << 20}
        marker = deaf.allocate(1)
        for _ in range(300):
            deaf.send(read={"view": view})
        last = deaf.send(free={"handle": marker})  # it needs no credit, and shows in the status
        eventually_sync(lambda: sum(session.buffers for session in daemon.status().sessions) == 1)
        assert other.ask(submit=INLINE_JOB, payload=flat(3).tobytes()).HasField("completed")
        assert daemon.is_healthy()
        replies = (deaf.reply() for _ in range(301))
        codes = {reply.error.code for reply in replies if reply.id != last}
        assert codes == {0, grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]}, (
            "credits bound the replies"
        )


def test_a_stalled_execute_call_ends_even_if_nobody_waits(start_daemon):
    daemon, never = start_daemon(f"--keepalive-seconds={AMPLE_SECONDS}"), threading.Event()
    stalled = [
        daemon.channel.stream_unary(EXECUTE).future(iter(never.wait, True)) for _ in range(4)
    ]
    try:
        assert all("keepalive_seconds" in call.details() for call in stalled)
        assert daemon.stub.Execute(histogram()).outputs
    finally:
        never.set()


def test_an_unexpected_exception_stays_in_the_log(start_daemon):
    sabotage = (
        "import evrun.cli, evrun.daemon.plans as plans\n"
        "plans.admit = lambda request: open('/secret/path')\n"
        "evrun.cli.main()"
    )
    daemon = start_daemon(command=[sys.executable, "-c", sabotage])
    with pytest.raises(grpc.RpcError) as failure:
        daemon.stub.Execute(histogram())
    assert failure.value.code() == grpc.StatusCode.INTERNAL
    assert "secret" not in failure.value.details()
    (event,) = daemon.events("call failed unexpectedly")
    assert "/secret/path" in event["exception"]
    daemon.forget_log()
