"""What HTTP cameras send: streams, HLS and still pictures. A recording is no camera."""

import gzip
import itertools
import threading
import time

import numpy as np
import pytest
from cryptography.hazmat.primitives import ciphers, padding

from evrun import InvalidRequest, Unavailable, media
from tests.media.video.test_camera import until
from tests.media.videos import PHOTO, clip, i420, number_of, same_planes
from tests.support.waiting import eventually
from tests.support.web_cameras import Guard, Server, first_frames, picture

SHORT_GROUPS = {"qp": "0", "preset": "ultrafast", "g": "10"}
STREAMS = {
    "a.mp4": {"movflags": "frag_keyframe+empty_moov+default_base_moof"},
    "b.mp4": {"movflags": "frag_keyframe"},
    "a.mkv": {"live": "1"},
    "a.ts": {},
    "a.flv": {"flvflags": "no_duration_filesize"},
}


def stream_bytes(folder, name):
    return clip(folder / name, 60, options=SHORT_GROUPS, **STREAMS[name]).read_bytes()


def are_right(frames):
    return all(same_planes(frame, i420(number_of(frame))) for frame in frames)


@pytest.mark.parametrize("start", [b"", b"\r\n"])
async def test_mjpeg(start):
    jpeg = PHOTO.read_bytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
    body, kind = start + (part + jpeg + b"\r\n") * 8, "multipart/x-mixed-replace; boundary=frame"
    with Server(lambda request: request.reply(200, body, False, Content_Type=kind)) as server:
        async with media.open_camera(f"http://{server.address}/video") as camera:
            frame = await until(lambda frame: frame.discontinuity, camera)
    assert frame.size == (600, 400)
    assert np.ptp(frame.planes[0]) > 200


@pytest.mark.parametrize("name", STREAMS)
async def test_a_live_stream_plays(tmp_path, name):
    data, done = stream_bytes(tmp_path, name), threading.Event()

    def camera(request):
        request.reply(length=False, Transfer_Encoding="chunked")
        request.socket.sendall(b"%x\r\n%s\r\n" % (len(data) // 2, data[: len(data) // 2]))
        done.wait()

    with Server(camera) as server:
        try:
            frames = await first_frames(f"http://{server.address}/live", 2)
        finally:
            done.set()
    assert are_right(frames)


async def test_a_live_server_may_make_up_a_length(tmp_path):
    data = stream_bytes(tmp_path, "a.ts")
    with Server(lambda request: request.reply(200, data, Content_Length=999_999_999)) as server:
        assert are_right(await first_frames(f"http://{server.address}/live"))


async def test_the_frames_of_a_fragment_come_at_the_cameras_pace(tmp_path):
    data = stream_bytes(tmp_path, "a.mp4")
    with Server(lambda request: request.reply(200, data, False)) as server:
        frames = await first_frames(f"http://{server.address}/live", 4)
    assert frames[-1].arrived - frames[0].arrived > 0.85 * (frames[-1].pts - frames[0].pts) > 0


@pytest.mark.parametrize("length", [True, False])
@pytest.mark.parametrize(
    ("name", "muxing"),
    [("a.mp4", {"movflags": "faststart"}), ("a.mp4", {}), ("a.mkv", {}), ("a.flv", {})],
)
async def test_a_recording_is_not_taken_for_a_camera(tmp_path, name, muxing, length):
    data = clip(tmp_path / name, **muxing).read_bytes()
    with (
        Server(lambda request: request.reply(200, data, length)) as server,
        pytest.raises(InvalidRequest, match="is a recording, not a camera"),
    ):
        await first_frames(f"http://{server.address}/video")


@pytest.mark.parametrize("length", [True, False])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
async def test_a_recording_in_a_live_format_is_never_looped(tmp_path, name, length):
    data, numbers = stream_bytes(tmp_path, name), []

    async def watch(url):
        async with media.open_camera(url) as camera:
            async for frame in camera:
                numbers.append(number_of(frame))

    with (
        Server(lambda request: request.reply(200, data, length)) as server,
        pytest.raises(InvalidRequest, match="is a recording, not a camera"),
    ):
        await watch(f"http://{server.address}/video")
    assert numbers == sorted(set(numbers))
    assert bool(numbers) != length


@pytest.mark.parametrize("length", [True, False])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF"])
async def test_a_still_picture_is_polled(kind, length, caplog):
    counter, started = itertools.count(), time.monotonic()

    def camera(request):
        request.reply(200, picture(0, kind, (16 + 2 * next(counter), 16)), length)

    with Server(camera) as server:
        source = media.Source(f"http://{server.address}/now", fps=20)
        async with media.open_camera(source) as camera:
            frames = [await anext(camera) for _ in range(4)]
    assert [frame.size for frame in frames] == [(16 + 2 * frame.id, 16) for frame in frames]
    assert len(server.requests) <= 1 + 20 * (time.monotonic() - started)
    assert not any(frame.discontinuity for frame in frames)
    assert (camera.stats.reconnects, caplog.messages) == (0, [])


async def test_the_wait_between_stills_is_no_stall(caplog):
    with Server(lambda request: request.reply(body=picture())) as server:
        source = media.Source(f"http://{server.address}/now", fps=0.7)
        assert len(await first_frames(source, 2, timeout=1)) == 2
    assert not caplog.messages


async def test_pictures_end_to_end_are_a_stream_or_a_recording():
    def camera(request):
        request.reply(length=False, Content_Type="image/jpeg")
        while True:
            request.socket.sendall(PHOTO.read_bytes())
            time.sleep(0.03)  # a camera's pace

    with Server(camera) as server:
        assert await first_frames(f"http://{server.address}/v", 3)
        assert len(server.requests) == 1
        server.answer = lambda request: request.reply(200, picture() * 5)
        with pytest.raises(InvalidRequest, match="is a recording"):
            await first_frames(f"http://{server.address}/v")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"status": 404}, "has no stream at that path"),
        ({"status": 500}, "HTTP status 500"),
        ({"body": b"<html>Welcome</html>"}, "answers, but not with video"),
        ({}, "answers, but not with video"),
        ({"body": picture()[:400], "Content_Length": 999}, "dropped the connection"),
    ],
)
async def test_answers_that_are_no_video(reply, said):
    with Server(lambda r: r.reply(**reply)) as server, pytest.raises(Unavailable, match=said):
        await first_frames(f"http://{server.address}/v")


class Hls:
    """Shows the first `count` segments, of 10 frames each, behind a redirect and a cookie."""

    KEY = bytes(range(16))

    def __init__(self, folder, is_encrypted=False, **muxing):
        muxing |= {"hls_time": "0.3", "hls_list_size": "0"}
        text = clip(folder / "a.m3u8", 40, options=SHORT_GROUPS, **muxing).read_text()
        self._head, *self._segments = text.removesuffix("#EXT-X-ENDLIST\n").split("#EXTINF")
        self._head = self._head.replace("TARGETDURATION:0", "TARGETDURATION:1")
        self._head += '#EXT-X-KEY:METHOD=AES-128,URI="key",IV=0x' + "0" * 32 + "\n"
        if not is_encrypted:
            self._head = self._head.partition("#EXT-X-KEY")[0]
        self._folder, self._is_encrypted = folder, is_encrypted
        self.count, self.end = 1, ""

    def __call__(self, request):
        name = request.target.removeprefix("/moved/")
        if name == "/camera":
            body = b"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nlist\n"
            request.reply(body=gzip.compress(body), Content_Encoding="gzip", Set_Cookie="a=b")
        elif name == "/list":
            request.reply(302, Location="moved/list")
        elif request.headers["Cookie"] != "a=b":
            request.reply(400)
        elif name == "list":
            text = "#EXTINF".join([self._head, *self._segments[: self.count]]) + self.end
            request.reply(body=text.encode())
        elif name == "key":
            request.reply(body=self.KEY)
        else:
            first, last = map(int, request.headers.get("Range", "bytes=0-999999")[6:].split("-"))
            request.reply(body=self._sealed((self._folder / name).read_bytes()[first : last + 1]))

    def _sealed(self, data):
        if not self._is_encrypted:
            return data
        padder = padding.PKCS7(128).padder()
        cipher = ciphers.Cipher(ciphers.algorithms.AES(self.KEY), ciphers.modes.CBC(bytes(16)))
        return cipher.encryptor().update(padder.update(data) + padder.finalize())


@pytest.mark.parametrize(
    "kind",
    [{}, {"hls_segment_type": "fmp4"}, {"hls_flags": "single_file"}, {"is_encrypted": True}],
    ids=str,
)
async def test_hls_plays_until_it_is_a_recording(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)  # where FFmpeg writes init.mp4
    with Server(Guard(hls := Hls(tmp_path, **kind))) as server:
        url = f"http://me:hunter2@{server.address}/camera"
        async with media.open_camera(url, timeout=60) as camera:
            frames = [await anext(camera)]
            hls.count = 3
            frames.append(await until(lambda frame: number_of(frame) > 20, camera))
        assert are_right(frames)
        assert [frame.id for frame in frames] == [number_of(frame) for frame in frames]
        hls.end = "#EXT-X-ENDLIST\n"
        with pytest.raises(InvalidRequest, match="is a recording"):
            await first_frames(url)


async def test_hls_that_stalls_does_not_repeat_its_last_segment(tmp_path):
    with Server(hls := Hls(tmp_path)) as server:
        async with media.open_camera(f"http://{server.address}/camera", timeout=0.5) as camera:
            await eventually(lambda: [r.target for r in server.requests].count("/moved/a0.ts") > 1)
            hls.count = 2
            frame = await until(lambda frame: frame.discontinuity, camera)
    assert number_of(frame) >= 10
    assert frame.id <= number_of(frame)


async def test_hls_with_a_variant_that_is_missing(tmp_path):
    hls = Hls(tmp_path)
    variants = "".join(f"#EXT-X-STREAM-INF:BANDWIDTH=1\n{name}\n" for name in ("list", "gone"))

    def camera(request):
        if request.target == "/camera":
            request.reply(body=f"#EXTM3U\n{variants}".encode(), Set_Cookie="a=b")
        elif request.target == "/gone":
            request.reply(404)
        else:
            hls(request)

    with Server(camera) as server:
        assert len(await first_frames(f"http://{server.address}/camera", 2)) == 2
    assert "/gone" in [request.target for request in server.requests]
