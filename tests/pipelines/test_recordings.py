"""A recording that a client sends for its own watch gives what `media.process` gives."""

import asyncio
import contextlib
import io
import threading
from fractions import Fraction

import pytest
from PIL import Image

import evrun
from evrun import InvalidRequest, media, ops, stages
from evrun.media.video.forwarder import SourceForwarder
from tests.media.recordings import COUNT as FRAMES
from tests.media.recordings import recorder, remux, spoil
from tests.media.videos import PHOTO, as_av_frame, clip, i420, write
from tests.pipelines.cameras import COUNT, level_of, recording, take
from tests.support.relay import Relay
from tests.support.waiting import eventually, eventually_sync

MODEL = media.ModelInput.ultralytics((64, 48))
CORNERS = ops.Fast(capacity=20, threshold=5)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return recorder(tmp_path_factory.mktemp("recorded"))


async def outcome(manager, describe):
    frames, error = [], None
    async with manager as results:
        try:
            async for item in results:
                frames.append(describe(item))
        except InvalidRequest as refusal:
            error = str(refusal)
    (stats,) = results.stats.values()
    return frames, error, (stats.state, stats.sent, stats.done, stats.failed, stats.total_frames)


def described(frame, ready, corners):
    # What FFmpeg's threads make of a damaged frame differs from run to run.
    tensors = frame.is_damaged or [tensor.tobytes() for tensor in (ready.tensor, *corners)]
    marks = frame.discontinuity, frame.is_damaged, frame.format, frame.color_matrix
    return frame.id, frame.pts, frame.size, marks, ready.geometry, tensors


async def assert_same(client, source, has_luma=True):
    """Returns the frames, the error and the counts."""

    async def calls(frame):
        corners = await client.run(CORNERS, frame.planes[0]) if has_luma else ()
        return await MODEL.preprocess(client, frame), corners

    pipeline = evrun.Pipeline(tensor=MODEL, **{"corners": CORNERS} if has_luma else {})
    here = await outcome(media.process(source, calls), lambda r: described(r[0], *r[1]))
    there = await outcome(
        client.watch(pipeline, source),
        lambda seen: described(seen, seen["tensor"], seen.results.get("corners", ())),
    )
    assert there == here
    return here


@pytest.mark.parametrize("name", ["h264b.mp4", "h264.ts", "hevc.mkv", "mjpeg.avi", "vp9.webm"])
@pytest.mark.parametrize("fate", ["whole", "damaged", "cut"])
async def test_every_codec_whole_damaged_and_cut(client, recorded, tmp_path, caplog, name, fate):
    data = recorded(name, **{"movflags": "faststart"} if name.endswith("mp4") else {})
    damaged = spoil(data, len(data) * 2 // 5, len(data) // 8, "garbage")
    (path := tmp_path / name).write_bytes(
        {"whole": data, "damaged": damaged, "cut": data[: len(data) * 3 // 4 + 7]}[fate]
    )
    frames, error, _ = await assert_same(client, path)
    assert (len(frames) == FRAMES, error is not None) == (fate == "whole", fate == "cut")
    assert str(tmp_path) not in str(await client.status())
    if fate == "damaged":
        said = [record.message for record in caplog.records if "is damaged" in record.message]
        assert said
        assert said[: len(said) // 2] == said[len(said) // 2 :]


async def test_a_caller_that_blocks_its_loop_gets_every_frame_before_the_error(
    site, client, recorded, tmp_path
):
    (path := tmp_path / "cut.ts").write_bytes((data := recorded("h264.ts"))[: len(data) // 2 + 7])
    frames, error, _ = await assert_same(client, path)

    @contextlib.asynccontextmanager
    async def blocked_once_all_is_sent():
        async with contextlib.AsyncExitStack() as stack:
            with site.device_paused():  # only a loop that runs can send
                results = await stack.enter_async_context(client.watch(COUNT, path, in_flight=256))
                await eventually(lambda: results._lanes[0].forwarder.has_sent_end)
            eventually_sync(lambda: all(w.done == len(frames) for w in site.status().watchers))
            yield results

    ids, said, _ = await outcome(blocked_once_all_is_sent(), lambda seen: seen.id)
    assert (ids, said) == ([frame[0] for frame in frames], error)


async def test_an_edit_list(client, recorded, tmp_path):
    def late_start(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts - 2560, packet.dts - 2560
            yield packet

    (tmp_path / "whole.mp4").write_bytes(recorded("h264b.mp4"))
    edited = remux(tmp_path / "whole.mp4", tmp_path / "edited.mp4", late_start)
    assert len((await assert_same(client, edited))[0]) == FRAMES - 5


async def test_rotation_proportions_and_colour(client, tmp_path):
    turned = clip(tmp_path / "a.mp4", 4, aspect=Fraction(4, 3), display={"degrees": 90})
    assert (await assert_same(client, turned))[0][3][2] == (48, 72)
    overridden = media.Source(turned, color_matrix="bt601_full")
    assert (await assert_same(client, overridden))[0][0][3][3] == "bt601_full"
    deep = [as_av_frame(i420(number)).reformat(format="yuv444p10le") for number in range(3)]
    assert (await assert_same(client, write(tmp_path / "b.mkv", deep), False))[0][0][3][2] == "rgb"


async def test_raw_frames_and_a_photograph(client, tmp_path):
    planes = [plane.tobytes() for number in range(3) for plane in i420(number)]
    (tmp_path / "a.yuv").write_bytes(b"".join(planes))
    assert len((await assert_same(client, media.Source(tmp_path / "a.yuv", size=(72, 48))))[0]) == 3
    assert len((await assert_same(client, PHOTO, has_luma=False))[0]) == 1


async def test_only_the_packets_go_up(site, recorded, tmp_path):
    (tmp_path / "a.mp4").write_bytes(data := recorded("h264.mp4"))
    async with Relay(site) as relay, evrun.connect(relay.address, shared_memory=False) as client:
        async with client.watch(COUNT, tmp_path / "a.mp4") as results:
            assert len([seen async for seen in results]) == FRAMES
        assert len(data) * 0.9 < relay.bytes_to_daemon < len(data) + 100 * FRAMES + 4096


async def test_rates_follow_a_recordings_own_clock(client, tmp_path):
    pipeline = evrun.Pipeline(preview=stages.Preview(fps=5))
    async with client.watch(pipeline, clip(tmp_path / "a.mkv", 20), fps=10) as results:
        previews = {seen.id: seen["preview"] async for seen in results}
    assert [*previews] == [0, 3, 6, 9, 12, 15, 18]
    assert [number for number, jpeg in previews.items() if jpeg] == [0, 6, 12, 18]
    assert Image.open(io.BytesIO(previews[6])).size == (72, 48)


async def test_a_slow_watcher_loses_nothing_and_holds_up_its_file(site, client, tmp_path):
    path = recording(tmp_path, 0, count=250)
    async with client.watch(COUNT, media.Source(path, name="mine"), max_age=0.001) as results:
        await eventually(lambda: site.status().watchers[0].done == 2)
        (private,) = [camera for camera in site.status().cameras if camera.kind == "private"]
        assert private.done < 10
        assert [camera.name for camera in await client.cameras()] == ["door", "till"]
        assert "mine" not in str(site.status())
        assert [level_of(seen) async for seen in results] == [*range(250)]


async def test_a_failed_stage_fails_only_its_frame(client, tmp_path, caplog):
    sizes = [(72, 48), (16, 16), (72, 48)]
    parts = [write(tmp_path / "a.h264", [i420(0, size)] * 2).read_bytes() for size in sizes]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    pipeline = evrun.Pipeline(marks=ops.FastBrief(capacity=1))
    async with client.watch(pipeline, media.Source(tmp_path / "a.h264", name="a")) as results:
        assert [seen.id async for seen in results] == [0, 1, 4, 5]
    assert (results.stats["a"].failed, results.stats["a"].sent) == (2, 6)
    assert caplog.text.count("frame 2 of 'a' failed: marks: inputs[0].shape") == 1


async def test_several_files_take_turns_and_a_missing_one_is_refused(client, tmp_path):
    path = recording(tmp_path, 0)
    async with client.watch(COUNT, [media.Source(path, name="door"), "door", path]) as results:
        assert [*results.stats] == ["door #2", "door", str(path)]
        await eventually(lambda: all(stats.sent for stats in results.stats.values()))
        assert len({seen.camera for seen in await take(results, 3)}) == 3
    with pytest.raises(InvalidRequest, match="does not exist"):
        async with client.watch(COUNT, [path, tmp_path / "none.mp4"]):
            pass


async def test_closing_the_client_ends_the_watch(site, tmp_path):
    client = await evrun.connect(site.address)
    async with client.watch(COUNT, [recording(tmp_path, 0), "door"]) as results:
        await client.close()
        with pytest.raises(evrun.Unavailable, match="the client is closed"):
            await asyncio.wait_for(take(results, 30), 45)


async def test_an_error_that_comes_after_the_last_result(site, client, tmp_path, monkeypatch):
    read, may_fail = SourceForwarder._read_recording, threading.Event()

    def read_and_fail_late(forwarder):
        read(forwarder)
        may_fail.wait(45)
        raise InvalidRequest("source", "was cut short")

    monkeypatch.setattr(SourceForwarder, "_read_recording", read_and_fail_late)
    async with client.watch(COUNT, recording(tmp_path, 100, count=2), in_flight=4) as results:
        await take(results, 2)
        await eventually(lambda: len(site.status().cameras) == 2)  # the daemon is done with it
        for _ in range(20):  # round trips, in which the client learns that too
            await client.status()
        may_fail.set()
        with pytest.raises(InvalidRequest, match="was cut short"):
            await anext(results)


async def test_a_lane_has_not_ended_until_its_error_is_known(client, tmp_path):
    path = clip(tmp_path / "a.mp4", 3, movflags="faststart")
    path.write_bytes(path.read_bytes()[:-10])
    async with client.watch(COUNT, path, in_flight=8) as results:
        (lane,) = results._lanes
        while not lane.has_ended:  # at every pass of the loop, as a busy caller would look
            lane.results.take()
            await asyncio.sleep(0)
        assert "was cut short" in str(lane.error)
