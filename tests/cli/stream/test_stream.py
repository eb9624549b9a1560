import contextlib
import fcntl
import json
import os
import pty
import signal
import socket
import struct
import subprocess
import termios
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from bench.cameras.rtsp import PASSWORD, USER, Publisher
from bench.servers import reserved_address
from reference.histogram import counts_of
from reference.preproc import preproc
from tests.media.videos import as_av_frame, clip, h264_packets, i420, write
from tests.support.daemon import EVRUN
from tests.support.processes import has_ended
from tests.support.waiting import eventually_sync

PACKETS = h264_packets([i420(0)] * 5)


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*.*"))


def test_tensors_previews_and_histograms(connected):
    clip("my clip.mp4", 5)
    flags = (
        "--preset ultralytics --size 48x48 --tensors t --previews p --every 2 --histograms h.jsonl"
    )
    outcome = connected(f"stream 'my clip.mp4' 'my clip.mp4' {flags} --json")
    figures = {"sent": 5, "done": 5, "dropped": 0, "failed": 0, "reconnects": 0, "error": None}
    assert outcome.json["sources"] == [
        {"source": name, **figures} for name in ("my clip.mp4", "my clip.mp4 #2")
    ]
    assert outcome.stderr == ""
    stems = [f"{place}-my-clip/{number:08}" for place in (0, 1) for number in (0, 2, 4)]
    assert names_in("t") == [f"{stem}.npy" for stem in stems]
    assert names_in("p") == [f"{stem}.jpg" for stem in stems]

    fields = {"input_format": "i420", "color_matrix": "bt709_limited", "padding": (114,) * 3}
    pixels = preproc(i420(4), (48, 48, 3), "uint8", destination=(0, 8, 48, 32), **fields)
    pixels = np.frombuffer(pixels, np.uint8).reshape(48, 48, 3)
    assert np.allclose(np.load(f"t/{stems[2]}.npy"), pixels.transpose(2, 0, 1) / 255)
    with Image.open(f"p/{stems[2]}.jpg") as preview:
        assert np.abs(np.asarray(preview, int) - pixels).mean() < 5

    lines = [json.loads(line) for line in Path("h.jsonl").read_text().splitlines()]
    assert [line["id"] for line in lines if line["source"] == "my clip.mp4"] == [0, 1, 2, 3, 4]
    assert all(line["counts"] == counts_of(i420(line["id"])[0]).tolist() for line in lines)
    assert lines[0]["destination"] == {"x": 0, "y": 8, "width": 48, "height": 32}


def test_histograms_on_stdout_leave_it_to_json(connected):
    write("a.mkv", [as_av_frame(i420(0)).reformat(format="yuv444p") for _ in range(9)])
    status, stdout, stderr = connected("stream a.mkv --histograms - --frames 3")
    assert [sum(json.loads(line)["counts"]) for line in stdout.splitlines()] == [72 * 48] * 3
    assert (status, "3 frames in" in stderr) == (0, True)


def test_a_file_that_is_left_early_shows_no_dropped_frames(connected):
    clip("a.mp4", 30)
    _, row, _ = connected("stream a.mp4 --frames 1").stdout.splitlines()
    name, done, _, *losses = row.split()
    assert (name, done, losses) == ("a.mp4", "1", ["-", "0", "-"])


def test_a_raw_file_beside_another_in_tiles(connected):
    Path("a.yuv").write_bytes(b"".join(plane.tobytes() for plane in i420(0)))
    clip("b.mp4", 1)
    reading = "--source-size 72x48 --color-matrix bt601_full"
    assert connected(f"stream a.yuv b.mp4 {reading} --size 8x8 --tile 4x4 --tensors t").status == 0
    assert Path("t/0-a/00000000.bin").read_bytes() == Path("t/1-b/00000000.bin").read_bytes()


def test_a_truncated_recording(connected):
    path = clip(Path("a.mp4"), 20, movflags="faststart")
    os.truncate(path, path.stat().st_size - 10)
    status, stdout, stderr = connected("stream a.mp4 --size 8x8 --tensors t")
    assert (status, stderr) == (1, "evrun: 'a.mp4' was cut short after 19 frames\n")
    assert ("19 frames in" in stdout, len(names_in("t"))) == (True, 19)


def test_frames_that_fail(connected):
    clip("a.mp4", 3)
    status, _, stderr = connected("stream a.mp4 --interpolation identity")
    first, last = stderr.splitlines()
    assert first.startswith("evrun: frame 0 of 'a.mp4' failed: interpolation: identity cannot")
    assert (status, last) == (1, "evrun: 3 frames failed")


def test_a_full_disk(connected):
    clip("a.mp4")
    status, _, stderr = connected("stream a.mp4 --histograms /dev/full")
    assert status == 1
    assert stderr.startswith("evrun: --histograms: '/dev/full' cannot be written (No space")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("missing.mp4 --tensors t --histograms h", "'missing.mp4' does not exist"),
        ("notes.txt", "'notes.txt' has no video"),
        ("a.nv12", "--source-size: is needed"),
        ("a.mp4 --source-size 8x8", "--source-size: is for V4L2 cameras and raw files"),
        ("a.nv12 --source-size 8x8 --source-format rgb", "--source-format: must be one of"),
        ("a.mp4 --in-flight 0", "--in-flight: must be from 1"),
        ("a.mp4 --max-age -1", "--max-age: must be above 0"),
        ("a.mp4 --every 0", "--every: must be at least 1"),
        ("a.mp4 --tensors a.mp4/t", "--tensors: 'a.mp4' is not a folder"),
        ("a.mp4 --histograms a.mp4", "--histograms: 'a.mp4' is a source"),
        ("a.mp4 --histograms no/h", "--histograms: 'no/h' must be a file in a folder"),
        ("a.mp4 --preset imagenet --std 0", "--std: must be above 0"),
        ("a.mp4 --crop-fraction 0.9", "--crop-fraction: is for center_crop, not letterbox"),
        (f"--size rtsp://me:{PASSWORD}@host a.mp4", "rtsp://me:***@host"),
        (f"rtsp:/me:{PASSWORD}@host", "'rtsp:/me:***@host' does not exist"),
    ],
)
def test_refusals(refused, daemon, words, said):
    clip("a.mp4", 1)
    Path("notes.txt").write_text("some notes\n" * 999)
    assert said in refused(f"stream {words} --connect {daemon.address}")


def test_cameras_that_cannot_be_opened(refused, daemon, rtsp):
    with reserved_address() as nobody:
        said = refused(f"stream rtsp://{USER}:{PASSWORD}@{nobody}/1 --connect {daemon.address}")
    assert said == f"evrun: 'rtsp://{USER}:***@{nobody}/1' cannot be reached (Connection refused)"
    with Publisher(rtsp.new_url("private"), PACKETS) as camera:
        url = camera.url.replace("//", f"//{USER}:mistyped@")
        said = refused(f"stream {url} --timeout 60 --connect {daemon.address}")
    assert "refused the user name or password" in said
    assert "mistyped" not in said


@contextlib.contextmanager
def streaming(*words, **options):
    with subprocess.Popen([*EVRUN, "stream", *words], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(terminal, *words):
    shown = b""
    while not all(word.encode() in shown for word in words):
        shown += terminal.read(4096)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_live_table_until_ctrl_c(rtsp, stop):
    """One camera would keep it waiting for an hour, if anything waited for it."""
    ours, theirs = pty.openpty()
    with (
        open(ours, "rb", buffering=0) as terminal,
        open(theirs, "wb") as stderr,
        socket.create_server(("127.0.0.1", 0)) as silent,
        Publisher(rtsp.new_url(), PACKETS) as camera,
    ):
        sources = camera.url, f"rtsp://127.0.0.1:{silent.getsockname()[1]}/silent"
        env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
        options = {"stdout": subprocess.PIPE, "stderr": stderr, "env": env}
        with streaming(*sources, "--timeout", "3600", "--json", **options) as process:
            read_until(terminal, "Reconnects", "running", "connecting", " ms")
            (daemon,) = psutil.Process(process.pid).children()
            process.send_signal(stop)
            working, stalled = json.loads(process.communicate()[0])["sources"]
    assert (process.returncode, has_ended(daemon)) == (128 + stop, True)
    assert working["sent"] == working["done"] + working["dropped"] > stalled["sent"] == 0


def test_ctrl_c_behind_a_reader_that_has_stopped(daemon):
    clip("a.mp4", 300)
    words = ("a.mp4", "--size", "8x8", "--histograms", "-", "--connect", daemon.address)
    with streaming(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:

        def is_nearly_full():
            (size,) = struct.unpack("i", fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)))
            return size > 45_000

        eventually_sync(is_nearly_full)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert "frames in" in process.stderr.read()


def test_ctrl_c_before_the_first_frame():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        words = ("a.mp4", "--connect", f"127.0.0.1:{silent.getsockname()[1]}")
        with streaming(*words, stderr=subprocess.PIPE) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate()[1] == "evrun: interrupted before the first frame\n"
    assert process.returncode == 130


def test_a_reader_that_goes_away(daemon):
    clip("a.mp4", 300)
    words = ("a.mp4", "--histograms", "-", "--connect", daemon.address)
    with streaming(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 141
