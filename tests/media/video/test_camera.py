"""Live sources, against a real RTSP server."""

import asyncio
import contextlib
import itertools
import logging
import socket
import threading
import time
import traceback

import av
import pytest

import evrun
from bench.cameras.rtsp import PASSWORD, USER, Publisher
from bench.servers import reserved_address
from evrun import InvalidRequest, Unauthenticated, Unavailable, media
from evrun.media.video.decoding.decoder import Decoder
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from reference.preproc import preproc
from tests.media.videos import clip, h264_packets, i420, number_of, same_planes
from tests.support.waiting import eventually

PACKETS = h264_packets([i420(number) for number in range(20)])


async def itself(frame):
    return frame


async def until(condition, items):
    async for item in items:
        if condition(item):
            return item
    pytest.fail("the source ended")


def adds_up(stats):
    return stats.sent == stats.done + stats.dropped + stats.failed


async def test_frames_are_the_cameras_own(rtsp):
    with Publisher(rtsp.new_url(), PACKETS) as publisher:
        async with media.open_camera(publisher.url) as camera:
            frames = [await anext(camera) for _ in range(8)]
    assert all(same_planes(frame, i420(number_of(frame))) for frame in frames)
    assert {(f.source, f.format, f.color_matrix, f.discontinuity) for f in frames} == {
        (publisher.url, "i420", "bt709_limited", False)
    }
    assert len({(number_of(frame) - frame.id) % 20 for frame in frames}) == 1
    assert adds_up(camera.stats)


async def test_a_camera_keeps_only_its_newest_frames(rtsp):
    with Publisher(rtsp.new_url(), PACKETS, fps=100) as publisher:
        async with media.open_camera(publisher.url) as camera:
            await eventually(lambda: camera.stats.sent > 20)
            sent = camera.stats.sent
            assert (await anext(camera)).id >= sent - 2


async def test_a_source_that_stalls_then_drops_then_returns(rtsp, caplog):
    url, marks = rtsp.new_url(), []

    async def watch(results):
        async for frame, _ in results:
            marks.append((frame.id, frame.discontinuity))

    def is_said(words):
        return eventually(lambda: words in (results.stats[url].error or ""), words)

    async def resumes():
        marks.clear()
        await eventually(lambda: len(marks) > 3 and results.stats[url].state == "running")
        assert any(mark for _, mark in marks)
        assert sorted(set(marks)) == marks

    with Publisher(url, PACKETS) as publisher:
        publisher.sending.clear()  # it accepts, and sends nothing
        async with media.process([url], itself, timeout=0.5) as results:
            watcher = asyncio.create_task(watch(results))
            await is_said("stalled: it sent no video for 0.5 s")
            publisher.sending.set()
            await eventually(lambda: marks)
            publisher.sending.clear()
            await is_said("stalled")
            publisher.sending.set()
            await resumes()
            rtsp.kill()
            await is_said("cannot be reached (Connection refused)")
            await asyncio.to_thread(rtsp.start)
            await is_said("has no stream at that path")
            with Publisher(url, PACKETS):
                await resumes()
    await watcher
    assert results.stats[url].reconnects >= 2
    assert adds_up(results.stats[url])
    assert "stalled" in caplog.text
    assert "Connection refused); retrying" in caplog.text


@contextlib.contextmanager
def silent_server():
    """The kernel accepts for it, and it never says a word."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"rtsp://127.0.0.1:{server.getsockname()[1]}/main"


async def test_a_stalled_source_delays_no_other_and_no_exit(tmp_path):
    path = str(clip(tmp_path / "a.mp4"))
    with silent_server() as url:
        async with media.process([url, path], itself, timeout=3600) as results:
            assert [(await anext(results))[0].id for _ in range(10)] == list(range(10))
            assert results.stats[url].state == "connecting"


async def test_retries_back_off(monkeypatch):
    waits, wait = [], threading.Event.wait

    def record(event, seconds=None):
        if seconds is not None and threading.current_thread().name.startswith("evrun rtsp"):
            waits.append(seconds)
            seconds = 0.001
        return wait(event, seconds)

    monkeypatch.setattr(threading.Event, "wait", record)
    with reserved_address() as address:
        async with media.open_camera(f"rtsp://{address}/main", wait=True):
            await eventually(lambda: len(waits) >= 9)
    assert waits[0] <= 0.1
    assert all(before < after for before, after in itertools.pairwise(waits[:6]))
    assert all(3 < seconds <= 5 for seconds in waits[6:])


async def test_a_camera_that_is_faster_than_the_device(rtsp):
    device, started = asyncio.Lock(), []

    async def slow(frame):
        started.append(frame.id)
        async with device:
            await asyncio.sleep(0.1)  # the device's pace
        if started.index(frame.id) == 2:
            raise ValueError("one bad frame")

    with Publisher(rtsp.new_url(), PACKETS) as publisher:
        async with media.process([publisher.url], slow, in_flight=2, max_age=0.2) as results:
            ids = []
            while len(ids) < 12:
                ids.append((await anext(results))[0].id)
                stats = results.stats[publisher.url]
                # Two in flight and two waiting: that bounds both memory and age.
                assert stats.sent - stats.done - stats.dropped - stats.failed <= 4
    stats = results.stats[publisher.url]
    assert sorted(set(ids)) == ids
    assert (stats.done, stats.failed) == (12, 1)
    assert stats.dropped > 0
    assert adds_up(stats)


async def test_max_age_drops_frames_and_results_that_wait(rtsp):
    started = []

    async def note(frame):
        started.append(frame.id)

    with Publisher(rtsp.new_url(), PACKETS) as publisher:
        async with media.process([publisher.url], note, max_age=0.2, timeout=3600) as results:

            def stats():
                return results.stats[publisher.url]

            await eventually(lambda: len(started) > 4, "stale results to make way")
            assert (await anext(results))[0].id > started[0]
            publisher.sending.clear()
            await eventually(lambda: adds_up(stats()), "all that waits to be dropped")
            assert stats().done == 1


async def test_max_age_spares_a_slow_function_but_not_the_frames_behind_it(rtsp):
    release, started = asyncio.Event(), []

    async def held(frame):
        started.append(frame)
        await release.wait()

    with Publisher(rtsp.new_url(), PACKETS) as publisher:
        options = {"in_flight": 1, "max_age": 1, "timeout": 3600}
        async with media.process([publisher.url], held, **options) as results:
            await eventually(
                lambda: started and results.stats[publisher.url].sent > started[0].id + 3
            )
            publisher.sending.clear()
            paused = time.monotonic()
            await eventually(lambda: time.monotonic() > paused + 1.5, "the frames to grow old")
            sent = results.stats[publisher.url].sent
            release.set()
            assert (await anext(results))[0].id == started[0].id
            await eventually(lambda: adds_up(results.stats[publisher.url]))
            publisher.sending.set()
            assert (await anext(results))[0].id >= sent


async def test_no_source_starves_under_a_slow_consumer(rtsp):
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(Publisher(rtsp.new_url(), PACKETS)).url for _ in range(8)]
        started = []

        async def note(frame):
            started.append(frame.source)

        async with media.process(urls, note) as results:
            served = []
            for taken in range(32):
                await eventually(lambda taken=taken: len(started) == 16 + taken)
                served.append((await anext(results))[0].source)
    assert served == urls * 4


async def test_a_decoder_that_falls_behind_skips_to_a_key_frame(rtsp, monkeypatch, caplog):
    go, decode, put = threading.Event(), Decoder.decode, []
    monkeypatch.setattr(Decoder, "decode", lambda *args: go.wait() and decode(*args))
    monkeypatch.setattr(
        PacketQueue, "put", lambda *a, real=PacketQueue.put: (real(*a), put.append(1))
    )
    with Publisher(rtsp.new_url(), PACKETS) as publisher:
        async with media.process([publisher.url], itself) as results:
            try:
                await eventually(lambda: len(put) > 45)
            finally:
                go.set()
            frames = [(await anext(results))[0] for _ in range(4)]
    assert frames[1].id > 15
    assert caplog.text.count("sends more than can be decoded") == 1
    assert all(same_planes(frame, i420(number_of(frame))) for frame in frames)
    assert len({(number_of(frame) - frame.id) % 20 for frame in frames}) == 1


async def test_a_stream_that_changes_its_size(rtsp, near):
    rectangles = {
        (1920, 1080): (0, 14, 64, 36),
        (1440, 1080): (0, 8, 64, 48),
        (1080, 1920): (14, 0, 36, 64),
    }
    stored = [i420(number, size) for size in rectangles for number in range(3)]
    model, seen = media.ModelInput((64, 64), dtype="uint8"), {}
    with Publisher(rtsp.new_url(), h264_packets(stored), fps=10) as publisher:
        work = lambda frame: model.preprocess(near, frame)  # noqa: E731
        async with media.process([publisher.url], work, in_flight=4) as results:
            while len(seen) < 3:
                frame, ready = await anext(results)
                seen[frame.size] = number_of(frame), ready
    for size, (number, ready) in seen.items():
        assert ready.geometry.destination == evrun.Rect(*rectangles[size])
        fields = {"input_format": "i420", "color_matrix": "bt709_limited"}
        expected = preproc(
            i420(number, size), (64, 64, 3), "uint8", destination=rectangles[size], **fields
        )
        assert ready.tensor.tobytes() == expected


async def test_passwords_are_used_and_never_shown(rtsp, caplog):
    caplog.set_level(logging.DEBUG)
    url = rtsp.new_url("private")
    right, wrong = (url.replace("//", f"//{USER}:{PASSWORD}{typo}@") for typo in ("", "x"))
    shown = [repr(media.Source(right))]
    with Publisher(url, PACKETS):
        with pytest.raises(Unauthenticated, match="refused the user name or password") as refusal:
            async with media.open_camera(wrong, wait=True, timeout=60):
                pass
        assert refusal.value.__context__ is None
        shown += traceback.format_exception(refusal.value)

        async def careless(frame):
            if not frame.id:
                raise ValueError(f"cannot handle {right}")

        async with media.process([right], careless) as results:
            frame, _ = await anext(results)
            shown += [repr(frame), *(thread.name for thread in threading.enumerate())]
            rtsp.kill()
            await eventually(lambda: results.stats[frame.source].error)
    assert frame.source == url.replace("//", f"//{USER}:***@")
    assert PASSWORD not in f"{shown}{results.stats}{caplog.text}"


@pytest.mark.parametrize("codec", ["libvpx-vp9", "libvpx", "libx265"])
async def test_other_codecs_start_at_their_first_key_frame(rtsp, tmp_path, codec):
    with av.open(clip(tmp_path / "a.mkv", 10, codec=codec, options={"g": "5", "bf": "0"})) as file:
        packets = [(bytes(packet), packet.is_keyframe) for packet in file.demux() if packet.size]
        with Publisher(rtsp.new_url(), packets, template=file.streams.video[0]) as publisher:
            async with media.open_camera(publisher.url, timeout=3600) as camera:
                await anext(camera)
    assert (camera.stats.failed, publisher.sent < 300) == (0, True), "300 is the longest wait"


async def test_a_camera_that_was_never_there_is_an_error(rtsp, caplog):
    with reserved_address() as nobody:
        for url, said in [
            (f"rtsp://{nobody}/main", r"cannot be reached \(Connection refused\)$"),
            (rtsp.new_url(), "has no stream at that path"),
            ("/dev/video-absent", "check that the camera is plugged in"),
        ]:
            with pytest.raises(Unavailable, match=said):
                async with media.open_camera(url):
                    pass
            with pytest.raises(Unavailable, match=said):
                async with media.process([url], itself) as results:
                    await anext(results)
    assert not caplog.messages


async def test_a_late_camera_joins_the_others(rtsp, caplog):
    late = rtsp.new_url()
    with Publisher(rtsp.new_url(), PACKETS) as early:
        async with media.process([late, early.url], itself) as results:
            await eventually(lambda: caplog.messages)
            assert (await anext(results))[0].source == early.url
            with Publisher(late, PACKETS):
                frame, _ = await until(lambda item: item[0].source == late, results)
    assert not frame.discontinuity
    assert results.stats[late].reconnects == 0
    assert caplog.messages[0] == f"'{late}' has no stream at that path; check the URL; retrying"


async def test_a_device_that_is_no_camera():
    with pytest.raises(InvalidRequest, match="'/dev/null' is not a V4L2 camera"):
        async with media.open_camera("/dev/null"):
            pass
