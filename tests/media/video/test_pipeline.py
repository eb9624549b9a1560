"""Pipelines: order, places in flight, failures, and a daemon that goes away."""

import asyncio
import contextlib
import os
import signal
import threading

import numpy as np
import psutil
import pytest

import evrun
from bench.cameras.rtsp import Publisher
from evrun import InvalidRequest, Unavailable, media, ops
from evrun.media.video import worker
from reference.histogram import counts_of
from tests.media.videos import clip, h264_packets, i420, number_of
from tests.support.relay import Relay
from tests.support.waiting import eventually


@pytest.fixture
def video(tmp_path):
    return str(clip(tmp_path / "a.mp4", 30))


async def numbered(frame):
    return number_of(frame)


def histogram_by(client):
    async def histogram(frame):
        return np.asarray((await client.run(ops.Histogram(), frame.planes[0]))[0])

    return histogram


async def test_files_lose_nothing_and_keep_their_order(client, video, tmp_path):
    sources = [video, media.Source(clip(tmp_path / "b.mkv", 7), name="short"), video]
    seen = {}
    async with media.process(sources, histogram_by(client), in_flight=3, max_age=1e-6) as results:
        async for frame, counts in results:
            assert np.array_equal(counts, counts_of(i420(frame.id)[0]))
            seen.setdefault(frame.source, []).append(frame.id)
    totals = {video: 30, "short": 7, f"{video} #2": 30}
    assert seen == {name: list(range(total)) for name, total in totals.items()}
    assert [(name, s.state, s.sent, s.done) for name, s in results.stats.items()] == [
        (name, "ended", total, total) for name, total in totals.items()
    ]


async def test_results_wait_for_earlier_frames_and_hold_their_places(video):
    gates = []

    async def gated(frame):
        gates.append(asyncio.Event())
        await gates[-1].wait()
        return frame.id

    async with media.process(video, gated, in_flight=3) as results:
        first = asyncio.ensure_future(anext(results))
        await eventually(lambda: len(gates) == 3)
        gates[2].set()
        gates[1].set()
        await eventually(lambda: results.stats[video].sent == 7)
        assert (first.done(), len(gates)) == (False, 3)
        gates[0].set()
        assert [(await first)[1], (await anext(results))[1], (await anext(results))[1]] == [0, 1, 2]


async def test_a_frames_failure_is_counted_and_the_stream_goes_on(near, video, caplog):
    async def fussy(frame):
        if frame.id == 3:
            raise KeyError("the caller's own")
        if frame.id == 4:
            raise asyncio.CancelledError
        if frame.id == 29:
            await near.run(ops.Histogram(), frame.planes[0][..., 0])

    async with media.process([video], fussy) as results:
        assert [frame.id async for frame, _ in results] == [0, 1, 2, *range(5, 29)]
    assert (results.stats[video].done, results.stats[video].failed) == (27, 3)
    assert "frame 3 of" in caplog.messages[0]
    assert "in fussy" in caplog.messages[0]


async def test_leaving_cancels_what_is_in_flight(video):
    running = set()

    async def endless(frame):
        running.add(frame.id)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(frame.id)

    tasks = asyncio.all_tasks()
    async with media.process([video], endless) as results:
        await eventually(lambda: len(running) == 2)
    assert not running
    assert asyncio.all_tasks() <= tasks
    assert results.stats[video].sent == results.stats[video].dropped
    assert [item async for item in results] == []


async def test_a_truncated_file_spoils_no_other(video, tmp_path, caplog):
    short = tmp_path / "short.nv12"
    short.write_bytes(bytes(6 * 2 + 1))
    sources, seen = [media.Source(short, size=(2, 2), color_matrix="bt601_full"), video], []
    with pytest.raises(InvalidRequest, match="cut short after 2 frames"):  # noqa: PT012
        async with media.process(sources, numbered) as results:
            async for frame, _ in results:
                seen.append(frame.source)
    assert (seen.count(str(short)), seen.count(video)) == (2, 30)
    assert [stats.state for stats in results.stats.values()] == ["failed", "ended"]


async def test_a_file_that_will_not_open_holds_up_no_other(video, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    try:
        async with media.process([pipe, video], numbered, timeout=0.1) as results:
            assert [(await anext(results))[1] for _ in range(30)] == list(range(30))
    finally:
        await asyncio.to_thread(pipe.write_bytes, b"")


async def test_a_missing_file_is_refused_before_any_work(video):
    with pytest.raises(InvalidRequest, match=r"'missing\.mp4' does not exist"):
        async with media.process([video, "missing.mp4"], pytest.fail, timeout=3600):
            pytest.fail("it started")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"sources": []}, "sources: must name at least one"),
        ({"sources": 0}, "source: must be a path"),
        ({"function": None}, "function: must be callable"),
        ({"in_flight": 0}, "in_flight: must be from 1 to 256, got 0"),
        ({"max_age": 0}, "max_age: must be above 0"),
        ({"timeout": float("nan")}, "timeout: must be above 0"),
        ({"color_matrix": "bt2020"}, "color_matrix: must be one of"),
    ],
)
async def test_bad_arguments(changes, said):
    with pytest.raises(InvalidRequest, match=f"^{said}"):
        async with media.process(**{"sources": ["a.mp4"], "function": numbered, **changes}):
            pass


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
async def test_a_daemon_that_restarts(start_daemon, rtsp, video, caplog, stop):
    daemon, seen = start_daemon(), {}

    async def take(results, enough):
        while not enough():
            frame, counts = await anext(results)
            assert np.array_equal(counts, counts_of(frame.planes[0]))
            seen.setdefault(frame.source, []).append(frame.id)

    with Publisher(rtsp.new_url(), h264_packets([i420(0)] * 5)) as camera:
        async with (
            evrun.connect(daemon.address) as client,
            media.process([video, camera.url], histogram_by(client)) as results,
        ):
            await take(results, lambda: video in seen)
            daemon.process.send_signal(stop)
            await asyncio.to_thread(daemon.process.wait)
            taking = asyncio.create_task(take(results, lambda: len(seen[video]) == 30))
            await eventually(lambda: all(s.state == "retrying" for s in results.stats.values()))
            await eventually(lambda: results.stats[camera.url].failed)
            await asyncio.to_thread(start_daemon, listen=[daemon.address])
            await taking
            seen.pop(camera.url, None)
            await take(results, lambda: camera.url in seen)
    assert seen[video] == list(range(30))
    assert (results.stats[video].failed, results.stats[video].error) == (0, None)
    assert f"'{video}' is held up" in caplog.text


class HangsUpAtZeros(Relay):
    """It lets every session open, and cuts it at its first black image."""

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while (data := await reader.read(1 << 16)) and bytes(256) not in data:
                writer.write(data)


async def test_a_daemon_that_loses_every_session_ends_the_pipeline(daemon, video, monkeypatch):
    monkeypatch.setattr(worker, "_LONGEST_BACKOFF_SECONDS", 0.001)
    async with (
        HangsUpAtZeros(daemon) as relay,
        evrun.connect(relay.address, shared_memory=False) as client,
    ):

        async def histogram(frame):
            return await client.run(ops.Histogram(), np.zeros((32, 32, 1), np.uint8))

        with pytest.raises(Unavailable, match=r"^frame 0 of .* lost 10 sessions: the session with"):
            async with media.process([video], histogram, in_flight=1) as results:
                await anext(results)
    assert (results.stats[video].done, results.stats[video].failed) == (0, 1)


async def test_a_file_waits_as_long_as_the_daemon_is_away(video, monkeypatch):
    monkeypatch.setattr(worker, "_LONGEST_BACKOFF_SECONDS", 0.001)
    refusals = iter(range(30))

    async def refused_at_first(frame):
        if next(refusals, None) is not None:
            raise Unavailable("nothing listens there")

    async with media.process([video], refused_at_first) as results:
        assert [frame.id async for frame, _ in results] == list(range(30))


async def test_a_client_that_cannot_come_back_ends_the_pipeline(video):
    before = set(psutil.Process().children())
    async with evrun.local() as client:
        (daemon,) = set(psutil.Process().children()) - before
        daemon.kill()
        with pytest.raises(Unavailable, match="the private daemon has exited"):
            async with media.process([video], histogram_by(client)) as results:
                await anext(results)
    with pytest.raises(Unavailable, match="the client is closed"):
        async with media.process([video], histogram_by(client)) as results:
            await anext(results)


async def test_a_cancellation_while_leaving_still_stops_everything(video):
    calls = []

    async def endless(frame):
        calls.append(asyncio.current_task())
        await asyncio.Event().wait()

    async def leave_cancelled():
        async with media.process([media.Source(video, name="left")], endless):
            await eventually(lambda: len(calls) == 2)
            asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(leave_cancelled())
    await eventually(lambda: all(call.cancelled() for call in calls))
    await eventually(lambda: "evrun left" not in [thread.name for thread in threading.enumerate()])
