"""A 1080p H.264 file to 640x640 INT8, against OpenCV's loop and against decoding alone."""

import functools
import queue
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

import evrun
from bench.cameras.clips import panning_frames
from bench.measure import Row, awaited_medians
from bench.scenes import FULL_HD, Pixels
from evrun import media
from evrun.media.video.decoding.decoder import FILE_THREADS

TITLE = "A 1080p H.264 file to 640x640 INT8"

_WATCHED = f"{TITLE}, through watch"
_FRAMES = 240
_MODEL = media.ModelInput.ultralytics(dtype="int8", scale=1 / 255, zero_point=-128, layout="hwc")
_TO_INT8 = (np.arange(256) - 128).astype(np.int8)


def _record(path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "b": "8M"})
        stream.width, stream.height = FULL_HD
        stream.codec_context.colorspace, stream.codec_context.color_range = 6, 1
        for frame in panning_frames(FULL_HD, _FRAMES):
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


class _Letterbox:
    def __init__(self) -> None:
        self.canvas = np.full((640, 640, 3), 114 - 128, np.int8)
        self._small = np.empty((360, 640, 3), np.uint8)

    def __call__(self, bgr: Pixels) -> None:
        cv2.resize(bgr, (640, 360), self._small)
        cv2.cvtColor(self._small, cv2.COLOR_BGR2RGB, self._small)
        cv2.LUT(self._small, _TO_INT8, self.canvas[140:500])


def _capture(path: Path, threads: int) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])


def _opencv_loop(path: Path, threads: int) -> NDArray[Any]:
    capture, letterbox = _capture(path, threads), _Letterbox()
    bgr = np.empty((1080, 1920, 3), np.uint8)
    while capture.read(bgr)[0]:
        letterbox(bgr)
    return letterbox.canvas


def _opencv_with_a_reader_thread(path: Path, threads: int) -> NDArray[Any]:
    capture, letterbox = _capture(path, threads), _Letterbox()
    empty, full = queue.SimpleQueue[Pixels](), queue.SimpleQueue[Pixels | None]()
    for _ in range(3):
        empty.put(np.empty((1080, 1920, 3), np.uint8))

    def read() -> None:
        while capture.read(bgr := empty.get())[0]:
            full.put(bgr)
        full.put(None)

    threading.Thread(target=read).start()
    while (bgr := full.get()) is not None:
        letterbox(bgr)
        empty.put(bgr)
    return letterbox.canvas


def _decode_alone(path: Path) -> int:
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        container.streams.video[0].thread_count = FILE_THREADS
        return sum(1 for _ in container.decode(video=0))


async def _ours(client: evrun.Client, path: Path) -> NDArray[Any]:
    async with media.process([path], lambda frame: _MODEL.preprocess(client, frame)) as results:
        async for _, ready in results:
            last = ready.array
    if (done := results.stats[str(path)].done) != _FRAMES:
        raise AssertionError(f"{TITLE}: {done} of {_FRAMES} frames came out")
    return last


async def _watched(client: evrun.Client, path: Path) -> NDArray[Any]:
    async with client.watch(evrun.Pipeline(input=_MODEL), path) as results:
        async for seen in results:
            last: NDArray[Any] = seen["input"].array
    if (done := results.stats[str(path)].done) != _FRAMES:
        raise AssertionError(f"{_WATCHED}: {done} of {_FRAMES} frames came out")
    return last


def _side(work: Callable[[Path], object], path: Path) -> Callable[[], Awaitable[object]]:
    async def side() -> object:
        return work(path)

    return side


async def measure_video_file(seconds: float) -> list[Row]:
    """Each side has every core, and its time includes opening the file."""
    peers = {
        "as it comes": functools.partial(_opencv_loop, threads=0),
        "with our decoder threads": functools.partial(_opencv_loop, threads=FILE_THREADS),
        "with a reader too": functools.partial(_opencv_with_a_reader_thread, threads=FILE_THREADS),
    }
    with tempfile.TemporaryDirectory() as folder:
        _record(path := Path(folder) / "clip.mp4")
        async with evrun.local() as client:
            expected = (await _ours(client, path)).astype(int)
            if not np.array_equal(await _watched(client, path), expected):
                raise AssertionError(f"{_WATCHED}: it differs from media.process")
            for name, peer in peers.items():
                if (error := np.abs(peer(path) - expected).mean()) > 1.5:
                    raise AssertionError(f"{TITLE}: OpenCV, {name}, is off by {error:.2f}")
            sides = {name: _side(peer, path) for name, peer in peers.items()}
            sides |= {"decoding": _side(_decode_alone, path), TITLE: lambda: _ours(client, path)}
            sides[_WATCHED] = lambda: _watched(client, path)
            totals = await awaited_medians(sides, seconds, is_long=True)
    times = {name: total / _FRAMES for name, total in totals.items()}
    fastest = min(peers, key=times.__getitem__)
    as_decoding = round(0.95 * times[fastest] / times["decoding"], 2)
    return [
        Row(
            case=way + against,
            ours=times[way],
            peer=peer,
            theirs=theirs,
            required=required,
            goal=goal,
        )
        for way in (TITLE, _WATCHED)
        for against, peer, theirs, required, goal in (
            ("", f"cv2.VideoCapture, {fastest}", times[fastest], 1.15, as_decoding),
            (", against the default", "cv2.VideoCapture", times["as it comes"], 1.2, as_decoding),
            (", against decoding alone", "PyAV", times["decoding"], 0.85, 0.95),
        )
    ]
