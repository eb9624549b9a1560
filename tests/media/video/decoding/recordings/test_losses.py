"""Damage in a recording is counted, marked and reported, and a whole one raises no alarm."""

import functools
import os
import re
import struct
from typing import NamedTuple

import av
import numpy as np
import pytest

from evrun import InvalidRequest, media
from evrun.media.video.decoding.recordings.playback import open_recording
from tests.media.recordings import COUNT, GROUP, recorder, remux, spoil
from tests.media.videos import clip, frames_of, i420, same_planes, write
from tests.support.images import noise

FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
UNSTEADY = tuple(np.cumsum(np.resize([1, 1, 2, 1, 3, 1, 1], COUNT)) - 1)
PAUSES = tuple(number + 100 * (number // GROUP) + 9 * (number > 40) for number in range(COUNT))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return recorder(tmp_path_factory.mktemp("recorded"))


class Reading(NamedTuple):
    frames: list
    stats: media.SourceStats
    error: str | None


async def read(path, data=None):
    if data is not None:
        path.write_bytes(data)
    frames, error = [], None
    async with media.open_camera(path) as camera:
        try:
            async for frame in camera:
                frames.append(frame)
        except InvalidRequest as refusal:
            error = str(refusal)
    return Reading(frames, camera.stats, error)


async def whole_times(path, data=None):
    frames, stats, error = await read(path, data)
    assert (stats.failed, error) == (0, None)
    assert not any(frame.discontinuity for frame in frames)
    return np.array([frame.pts for frame in frames])


def packet_at(path, number):
    with av.open(path) as container:
        packet = list(container.demux(video=0))[number]
        return packet.pos, packet.size


TIMED = [
    *("h264.ts", "h264b.m2ts", "hevc.ts", "mpeg2.mpg", "h264b.flv", "h264b.avi", "mpeg4.avi"),
    *("mjpeg.avi", "h264b.mkv", "hevc.mkv", "vp9.webm", "h264b.mp4", "hevc.mp4", "mjpeg.mov"),
]


@pytest.mark.parametrize("how", ["zeros", "garbage"])
@pytest.mark.parametrize("name", TIMED)
async def test_damage_inside_is_counted_marked_and_logged(recorded, tmp_path, caplog, name, how):
    path, data = tmp_path / name, recorded(name)
    clean = (await read(path, data)).frames
    assert (len(clean), "damaged" in caplog.text) == (COUNT, False)
    frames, stats, error = await read(path, spoil(data, len(data) * 2 // 5, len(data) // 8, how))
    assert error is None
    assert abs(stats.sent - COUNT) <= 1
    assert stats.failed == stats.sent - len(frames) >= 3
    ids = [frame.id for frame in frames]
    assert [frame.discontinuity for frame in frames] == list(np.diff([-1, *ids]) > 1)
    assert f"{name}' is damaged: " in caplog.text
    assert all(np.diff([frame.pts for frame in frames]) > 0)
    for frame, expected in (frames[0], clean[0]), (frames[-1], clean[-1]):
        assert same_planes(frame, expected.planes)
        assert frame.pts == pytest.approx(expected.pts)


@pytest.mark.parametrize("name", ["h264.ts", "h264b.mkv", "mpeg4.avi", "h264.flv", "h264.h264"])
async def test_bytes_that_were_removed(recorded, tmp_path, name):
    data = recorded(name)
    data = spoil(data, len(data) * 2 // 5, len(data) // 8, "removal")
    frames, stats, _ = await read(tmp_path / name, data)
    assert stats.failed
    assert any(frame.discontinuity for frame in frames)


@pytest.mark.parametrize("cells", range(14, 19))
async def test_a_transport_streams_counter_may_come_round(recorded, tmp_path, cells):
    """Each frame is one cell, and none is damaged, so only the bytes passed over show the loss."""
    path = tmp_path / "a.ts"
    path.write_bytes(data := recorded("h264.ts", is_flat=True))
    _, stats, _ = await read(path, spoil(data, packet_at(path, 14)[0], 188 * cells, "zeros"))
    assert (stats.sent, stats.failed > 5) == (COUNT, True)


async def test_a_long_run_of_frames_that_cannot_be_decoded(recorded, tmp_path):
    path = tmp_path / "a.mp4"
    path.write_bytes(data := recorded("h264.mp4", range(200), is_flat=True))
    start, end = packet_at(path, GROUP)[0], packet_at(path, 15 * GROUP)[0]
    frames, stats, _ = await read(path, spoil(data, start, end - start, "zeros"))
    assert [frame.id for frame in frames] == [*range(GROUP), *range(15 * GROUP, 200)]
    assert stats.failed == 14 * GROUP


@pytest.mark.parametrize("name", ["h264b.ts", "h264b.m2ts"])
async def test_a_single_cell_that_is_overwritten(recorded, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(data := recorded(name, is_flat=True))
    for start in [packet_at(path, number)[0] for number in range(GROUP + 1, GROUP + 9)]:
        frames, stats, _ = await read(path, spoil(data, start, 100, "zeros"))
        assert stats.failed == COUNT - len(frames) > 0


async def test_zeros_in_a_bare_stream(recorded, tmp_path):
    data = recorded(name := "h264b.h264")
    for start in range(len(data) // 4, len(data) * 3 // 4, len(data) // 11):
        _, stats, error = await read(tmp_path / name, spoil(data, start, len(data) // 20, "zeros"))
        assert stats.failed or error


async def test_a_lost_beginning(recorded, tmp_path):
    path = tmp_path / "a.mkv"
    data = recorded("h264.mkv", cluster_time_limit="400")
    frames, stats, _ = await read(path, spoil(data, data.index(b"\x1f\x43\xb6\x75"), 99, "zeros"))
    assert (stats.sent, frames[0].id, frames[0].discontinuity) == (COUNT, GROUP, True)


@pytest.mark.parametrize("how", ["zeros", "garbage"])
@pytest.mark.parametrize("name", ["h264b.ts", "h264b.mkv", "vp9.webm", "h264.flv", "mjpeg.avi"])
async def test_an_end_that_is_overwritten(recorded, tmp_path, name, how):
    data = recorded(name)
    data = spoil(data, len(data) * 3 // 5, len(data) * 2 // 5, how)
    frames, _, error = await read(tmp_path / name, data)
    assert f"cut short after {len(frames)} frames" in error


async def test_a_transport_streams_last_cells_are_no_trailer(recorded, tmp_path):
    data = recorded("hevc.ts")
    _, _, error = await read(tmp_path / "a.ts", data[:-2000] + bytes(2000))
    assert "cut short" in error


async def test_frames_that_are_predicted_from_damage_say_so(recorded, tmp_path):
    path = tmp_path / "a.mp4"
    clean = (await read(path, data := recorded("h264b.mp4"))).frames
    position, size = packet_at(path, GROUP + 1)  # a P-frame, shown after three B-frames
    path.write_bytes(spoil(data, position + size // 2, size // 2, "zeros"))
    with open_recording(media.Source(path)) as (_, decoded):
        pictures = list(decoded)
    assert pictures.index("failed") == GROUP + 4
    for number, (picture, expected) in enumerate(zip(pictures, clean, strict=True)):
        if picture != "failed":
            assert picture.is_damaged == (GROUP < number < 2 * GROUP)
            assert picture.is_damaged or same_planes(picture, expected.planes)
    marked = [frame.id for frame in await frames_of(path) if frame.is_damaged]
    assert marked == [13, 14, 15, *range(17, 24)]


async def test_a_frame_that_cannot_be_decoded_is_counted_and_marked(recorded, tmp_path, caplog):
    path = tmp_path / "a.avi"
    path.write_bytes(data := recorded("mjpeg.avi"))
    frames, stats, _ = await read(path, spoil(data, *packet_at(path, 4), "zeros"))
    marks = {frame.id: frame.discontinuity for frame in frames}
    assert marks == {number: number == 5 for number in range(COUNT) if number != 4}
    assert (stats.sent, stats.failed) == (COUNT, 1)
    assert caplog.messages[-1] == f"{str(path)!r} is damaged: 1 frame lost before frame 5"


@pytest.mark.parametrize("bad", range(22, 30))
async def test_a_bad_frame_near_the_end_takes_no_other_with_it(tmp_path, bad):
    path = clip(tmp_path / "a.mp4", 30, options={"g": "1"})
    data = spoil(path.read_bytes(), packet_at(path, bad)[0], 16, "garbage")
    frames, stats, error = await read(path, data)
    assert [frame.id for frame in frames] == [number for number in range(30) if number != bad]
    assert (stats.sent, stats.failed, error) == (30, 1, None)


CUTTABLE = {
    "indexed first.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_every_frame+empty_moov"},
    "a.mkv": {},
    "unfinished.mkv": {"live": "1", "cluster_size_limit": "9000"},
    "a.avi": {},
    "a.ts": {},
    "a.flv": {},
    "a.y4m": {"codec": "wrapped_avframe"},
}


@pytest.mark.parametrize("name", CUTTABLE)
async def test_a_truncated_recording_gives_what_it_has(tmp_path, name):
    stored = [[noise(plane.shape, seed) for plane in i420(0)] for seed in range(20)]
    data = write(tmp_path / name, stored, **CUTTABLE[name]).read_bytes()
    assert len(await frames_of(tmp_path / name)) == 20
    for part in 0.3, 0.61, 0.9:
        frames, _, error = await read(tmp_path / name, data[: int(len(data) * part) | 1])
        assert f"was cut short after {len(frames)} frames" in error
        assert abs(len(frames) - 20 * part) <= 1.5
        assert all(same_planes(*pair) for pair in zip(frames, stored, strict=False))


async def test_a_cut_between_packets(recorded, tmp_path):
    path = tmp_path / "a.avi"
    path.write_bytes(data := recorded("h264.avi"))
    _, stats, error = await read(path, data[: packet_at(path, 50)[0] - 8])
    assert (stats.done, stats.failed, "was cut short" in error) == (50, 10, True)
    path = tmp_path / "a.ts"
    path.write_bytes(data := recorded("h264.ts"))
    os.truncate(path, packet_at(path, 2 * GROUP)[0] - 100)  # in the table before a key frame
    assert "was cut short after 24 frames" in (await read(path)).error


@pytest.mark.parametrize("times", [UNSTEADY, PAUSES], ids=["unsteady", "pauses"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(f"h264b.{container}", {}) for container in ("mp4", "mkv", "flv", "m2ts")],
        ("mjpeg.avi", {}),  # with a placeholder for each frame that was skipped
        ("h264b.mp4", FRAGMENTS),
        ("h264.ts", {"muxrate": "600000", "is_flat": True}),
        ("h264b.mkv", {"sound": 20}),
    ],
    ids=str,
)
async def test_a_pause_is_no_loss(recorded, tmp_path, name, options, times):
    found = await whole_times(tmp_path / name, recorded(name, times, **options))
    assert found - found[0] == pytest.approx((np.array(times) - times[0]) / 25, abs=1e-3)


@pytest.mark.parametrize("name", ["h264b.mkv", "h264b.avi", "h264b.flv", "h264b.ts", "open.mkv"])
@pytest.mark.parametrize("options", [{"is_piped": True}, {"sound": 4}], ids=str)
async def test_a_pipe_and_longer_sound(recorded, tmp_path, name, options):
    times = await whole_times(tmp_path / name, recorded(name, **options))
    assert np.diff(times[1:]) == pytest.approx([0.04] * (COUNT - 2), abs=1e-3)


@pytest.mark.parametrize("trailer", [b"GPS 48.1N 11.5E " * 99, bytes(3000)], ids=["text", "zeros"])
@pytest.mark.parametrize("name", ["h264b.mp4", "h264b.mkv", "h264b.avi", "h264b.flv", "h264.ts"])
async def test_a_cameras_trailer(recorded, tmp_path, name, trailer):
    assert len(await whole_times(tmp_path / name, recorded(name) + trailer)) == COUNT


async def test_transparency_is_not_bytes_passed_over(recorded, tmp_path):
    assert len(await whole_times(tmp_path / "a.webm", recorded("alpha.webm", (0, 9, 10, 30)))) == 4


async def test_a_cameras_faulty_metadata_takes_no_frame(recorded, tmp_path):
    """An SEI message that claims more bytes than it has, before each frame."""
    data = recorded("hevc.hevc")
    faulty = re.sub(b"(?=\0\0\1[\0\2\x26\x28\x2a]\1)", b"\0\0\1\x4e\1\xe5\x40camera\x80", data)
    assert len(faulty) > len(data)
    assert len(await whole_times(tmp_path / "a.hevc", faulty)) == COUNT


async def test_a_hidden_frame_in_a_packet_of_its_own(recorded, tmp_path):
    def with_hidden_key_frame(packets):
        body = bytes(packets[GROUP])
        hidden = av.Packet(bytes([body[0] & ~2]) + body[1:])  # the bit is show_frame
        hidden.pts = hidden.dts = packets[GROUP].pts
        hidden.time_base = packets[GROUP].time_base
        return [*packets[:GROUP], hidden, *packets[GROUP:]]

    (tmp_path / "a.webm").write_bytes(recorded("vp9.webm"))
    path = remux(tmp_path / "a.webm", tmp_path / "b.webm", with_hidden_key_frame, fflags="-autobsf")
    assert len(await whole_times(path)) == COUNT


async def test_small_frames_that_share_a_stamp_in_a_program_stream(recorded, tmp_path):
    times = await whole_times(tmp_path / "a.mpg", recorded("mpeg1.mpg", is_flat=True))
    assert np.diff(times) == pytest.approx([0.04] * (COUNT - 1))


@pytest.mark.parametrize("declared", [COUNT // 2, COUNT * 2])
async def test_a_wrong_length_in_the_header(recorded, tmp_path, declared):
    avi, mkv = bytearray(recorded("h264b.avi")), bytearray(recorded("h264b.mkv"))
    struct.pack_into("<I", avi, avi.index(b"strh") + 40, declared)
    struct.pack_into(">d", mkv, mkv.index(b"\x44\x89\x88") + 3, declared * 40)
    for name, data in ("a.avi", avi), ("a.mkv", mkv):
        assert len(await whole_times(tmp_path / name, data)) == COUNT
        assert (await read(tmp_path / name)).stats.total_frames == declared


@pytest.mark.parametrize("name", ["h264b.mp4", "open.mp4", "hevc.mp4"])
async def test_trimming_without_encoding(recorded, tmp_path, name):
    """An edit list hides the start, and an open group loses the frames before its key frame."""

    def from_frame(first, packets):
        key = [number for number, packet in enumerate(packets) if packet.is_keyframe][1]
        shift = int(first / 25 / float(packets[0].time_base))
        for packet in packets[key:]:
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            yield packet

    (tmp_path / name).write_bytes(recorded(name))
    edited = remux(tmp_path / name, tmp_path / "a.mp4", functools.partial(from_frame, 17))
    assert await whole_times(edited) == pytest.approx(np.arange(COUNT - 17) / 25, abs=1e-3)
    copied = remux(tmp_path / name, tmp_path / "a.mkv", functools.partial(from_frame, 0))
    assert len(await whole_times(copied)) == COUNT - GROUP


@pytest.mark.parametrize("name", ["h264.ts", "h264b.m2ts", "hevc.ts", "mpeg2.ts"])
async def test_joined_recordings_have_rising_times(recorded, tmp_path, name):
    times = await whole_times(tmp_path / name, recorded(name) * 2)
    assert np.diff(times) == pytest.approx([0.04] * (2 * COUNT - 1))


async def test_a_later_recording_that_is_appended_keeps_its_times(recorded, tmp_path):
    data = recorded("h264.ts") + recorded("h264.ts", range(500, 500 + COUNT))
    times = await whole_times(tmp_path / "a.ts", data)
    assert times[COUNT] - times[0] == pytest.approx(20)


async def test_a_clock_that_wraps_around(recorded, tmp_path):
    start = 2**33 // 3600 - COUNT // 2
    times = await whole_times(tmp_path / "a.ts", recorded("h264b.ts", range(start, start + COUNT)))
    assert np.diff(times) == pytest.approx([0.04] * (COUNT - 1))


@pytest.mark.parametrize("name", ["h264.avi", "h264b.avi", "open.avi", "mpeg4.avi"])
async def test_an_avi_has_the_times_of_showing(recorded, tmp_path, name):
    times = await whole_times(tmp_path / name, recorded(name))
    assert times == pytest.approx(np.arange(COUNT) / 25)


async def test_times_that_were_written_in_the_order_of_decoding(recorded, tmp_path):
    def in_decoding_order(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 1024
            yield packet

    (tmp_path / "a.mp4").write_bytes(recorded("h264b.mp4"))
    path = remux(tmp_path / "a.mp4", tmp_path / "b.mp4", in_decoding_order)
    assert await whole_times(path) == pytest.approx(np.arange(COUNT) / 25)


async def test_packed_b_frames(recorded, tmp_path):
    """DivX puts a B-frame in the packet of the frame before, and a placeholder after the last."""

    def packed(packets):
        bodies = [bytes(packet) for packet in packets]
        is_b = [body[body.index(b"\0\0\1\xb6") + 4] >> 6 == 2 for body in bodies] + [False]
        for number, packet in enumerate(packets):
            if is_b[number]:
                body = bodies[number + 1] if is_b[number + 1] else b"\0\0\1\xb6\x50\x4f"
            else:
                body = bodies[number] + (bodies[number + 1] if is_b[number + 1] else b"")
            new = av.Packet(body.replace(b"\0\0\1\xb2", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb2"))
            new.pts = new.dts = number
            new.time_base, new.is_keyframe = packet.time_base, packet.is_keyframe
            yield new

    clean = (await read(tmp_path / "a.avi", recorded("mpeg4.avi"))).frames
    path = remux(tmp_path / "a.avi", tmp_path / "packed.avi", packed)
    assert await whole_times(path) == pytest.approx(np.arange(COUNT) / 25)
    assert all(same_planes(a, b.planes) for a, b in zip(await frames_of(path), clean, strict=True))
