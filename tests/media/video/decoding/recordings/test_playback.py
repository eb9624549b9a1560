"""Files: every frame, as it was stored, or one line that says why not."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import wave

import av
import numpy as np
import pytest

from evrun import InvalidRequest, media
from tests.media.videos import PHOTO, as_av_frame, clip, frames_of, i420, number_of, same_planes
from tests.support.waiting import eventually


def test_exports():
    functions = ["letterbox", "load_image", "open_camera", "process"]
    classes = ["Camera", "Frame", "Geometry", "ModelInput", "Ready", "Results", "Source"]
    assert media.__all__ == [*classes, "SourceStats", *functions]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264", "10:30 café.MOV"])
async def test_frames_are_the_decoders_planes(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    frames = await frames_of(clip(name, 30))
    gc.collect()  # they outlive the camera and its decoder
    assert [frame.id for frame in frames] == list(range(30))
    for number, frame in enumerate(frames):
        assert same_planes(frame, i420(number))
        assert (frame.source, frame.size, frame.format) == (name, (72, 48), "i420")
        assert (frame.color_matrix, frame.discontinuity) == ("bt709_limited", False)
    luma = frames[0].planes[0]
    assert luma.strides[0] > 72, "the decoder's own pitch"
    assert not luma.flags.writeable


async def test_reordered_frames_come_in_order_with_their_times(tmp_path):
    path = clip(tmp_path / "a.mp4", 40, options={"x264-params": "bframes=3:b-adapt=0"})
    frames = await frames_of(path)
    assert [frame.pts for frame in frames] == pytest.approx(np.arange(40) / 30)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
async def test_tags_that_are_not_utf8(tmp_path, name):
    data = clip(tmp_path / name).read_bytes()
    assert b"Lavf" in data
    (tmp_path / name).write_bytes(data.replace(b"Lavf", "Café".encode("latin-1")))
    assert len(await frames_of(tmp_path / name)) == 10


async def test_a_file_waits_for_a_slow_reader(tmp_path):
    async with media.open_camera(clip(tmp_path / "a.mp4", 50)) as camera:
        await eventually(lambda: camera.stats.sent == 4)
        assert number_of(await anext(camera)) == 0
        await eventually(lambda: camera.stats.sent == 5)
        assert [number_of(frame) async for frame in camera] == list(range(1, 50))
    stats = camera.stats
    assert (stats.state, stats.sent, stats.done, stats.total_frames) == ("ended", 50, 50, 50)


async def test_leaving_early_ends_the_decoder(tmp_path):
    async with media.open_camera(clip(tmp_path / "early.mp4", 50)) as camera:
        await anext(camera)
    await eventually(lambda: not any("early.mp4" in t.name for t in threading.enumerate()))
    assert camera.stats.sent == camera.stats.done + camera.stats.dropped < 50
    assert [frame async for frame in camera] == []


async def test_opening_and_decoding_leave_the_loop_free(tmp_path):
    """The file is a pipe that only this loop writes to, so blocking on it would hang."""
    data = clip(tmp_path / "a.ts").read_bytes()
    os.mkfifo(tmp_path / "pipe")
    reading = asyncio.create_task(frames_of(tmp_path / "pipe"))

    def opened():
        try:
            return os.open(tmp_path / "pipe", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    with open(await eventually(opened), "wb") as pipe:  # noqa: ASYNC230
        pipe.write(data)
    assert list(map(number_of, await reading)) == list(range(10))


@pytest.mark.parametrize(("name", "given"), [("a.NV12", None), ("a.yuv", None), ("a.bin", "nv12")])
async def test_raw_files(tmp_path, name, given):
    expected = [i420(number) for number in range(3)]
    if name != "a.yuv":
        expected = [[y, np.concatenate([u, v], axis=-1)] for y, u, v in expected]
    (tmp_path / name).write_bytes(b"".join(p.tobytes() for planes in expected for p in planes))
    frames = await frames_of(media.Source(tmp_path / name, size=(72, 48), format=given, fps=10))
    assert all(same_planes(*pair) for pair in zip(frames, expected, strict=True))
    assert [frame.pts for frame in frames] == [0, 0.1, 0.2]


async def test_a_raw_file_of_another_size(tmp_path):
    (tmp_path / "a.nv12").write_bytes(bytes(72 * 48 * 3))
    with pytest.raises(InvalidRequest, match="cut short after 2 frames, or its size is not 64x48"):
        await frames_of(media.Source(tmp_path / "a.nv12", size=(64, 48)))


@pytest.mark.parametrize(("name", "size", "count"), [("a.mp4", 1, 1), ("a.mkv", 3, 10)])
async def test_a_thumbnail_or_a_preview_is_passed_over(tmp_path, name, size, count):
    with av.open(tmp_path / name, "w") as container:
        plan = [((72 // size, 48 // size), count), ((72, 48), 10)]
        streams = [container.add_stream("libx264", 30, {"qp": "0"}) for _ in plan]
        for stream, (sides, _) in zip(streams, plan, strict=True):
            stream.codec_context.width, stream.codec_context.height = sides
        for stream, (sides, frames) in zip(streams, plan, strict=True):
            for frame in [*(as_av_frame(i420(number, sides)) for number in range(frames)), None]:
                container.mux(stream.encode(frame))
    frames = await frames_of(tmp_path / name)
    assert [(frame.size, number_of(frame)) for frame in frames] == [
        ((72, 48), n) for n in range(10)
    ]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx265"), ("a.webm", "libvpx-vp9")])
async def test_other_codecs(tmp_path, name, codec):
    async with media.open_camera(clip(tmp_path / name, codec=codec)) as camera:
        assert [frame.format async for frame in camera] == ["i420"] * 10
    assert camera.stats.sent == 10


def sound_only(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))


def without_index(path):
    os.truncate(clip(path), path.stat().st_size // 2)


BAD_FILES = {
    "missing.mp4": (lambda path: None, "does not exist"),
    "folder.mp4": (lambda path: path.mkdir(), "is a folder"),
    "empty.mp4": (lambda path: path.touch(), "is empty"),
    "page.mp4": (lambda path: path.write_text("<html>" * 99), "is not a video"),
    "notes.txt": (lambda path: path.write_text("some notes\n" * 999), "has no video"),
    "sound.wav": (sound_only, "has no video"),
    "stopped.mp4": (without_index, "was cut short before its index"),
}


@pytest.mark.parametrize("name", BAD_FILES)
async def test_bad_files(tmp_path, name):
    make, cause = BAD_FILES[name]
    make(tmp_path / name)
    with pytest.raises(InvalidRequest, match=f"^source: '.*{name}' {cause}[^\n]*$"):
        async with media.open_camera(tmp_path / name):
            pytest.fail("it opened")


@pytest.mark.parametrize(
    ("location", "fields", "said"),
    [
        (0, {}, "source: must be a path, a URL or a device such as '/dev/video0', got 0"),
        (b"rtsp://u:hunter2@host", {}, "got a bytes"),
        ("", {}, "source: '' is not a path"),
        ("ftp://u:hunter2@host/a", {}, r"'ftp://u:\*\*\*@host/a' must be a path, or a URL of rtsp"),
        ("a.nv12", {}, "size: is needed, because 'a.nv12' is raw nv12"),
        ("a.nv12", {"size": (0, 2)}, "size: .* got 0x2"),
        ("a.nv12", {"size": (2, 2), "format": "mjpeg"}, "format: a raw file's must be nv12 or"),
        ("a.nv12", {"size": (2, 2), "fps": 0}, "fps: .* got 0"),
        ("a.mp4", {"size": (2, 2)}, "size: is for V4L2 cameras and raw files"),
        ("a.mp4", {"color_matrix": "709"}, "color_matrix: must be one of"),
    ],
)
def test_bad_sources(location, fields, said):
    with pytest.raises(InvalidRequest, match=said):
        media.Source(location, **fields)


def test_without_pyav():
    script = "import sys; sys.modules['av'] = None; import evrun.cli; evrun.cli.main()"
    ended = subprocess.run(
        [sys.executable, "-c", script, "stream", PHOTO.with_suffix(".mp4")],
        capture_output=True,
        text=True,
    )
    (line,) = ended.stderr.splitlines()
    assert "pip install 'evrun[camera]'" in line
    assert ended.returncode == 1


async def test_closing_swallows_no_cancellation(tmp_path):
    """The source's thread has finished, so the wait for it and the cancellation end together."""
    path = clip(tmp_path / "a.mp4", 1)

    async def read():
        async with media.open_camera(path) as camera:
            assert len([frame async for frame in camera]) == 1
            await camera._reader._has_finished.wait()
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.wait_for(read(), 10)
