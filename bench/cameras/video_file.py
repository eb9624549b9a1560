"""A 1080p H.264 file to 640x640 INT8, against OpenCV's loop and against decoding alone."""

import functools
import queue
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

import evrun
from bench.measure import Row, awaited_medians
from bench.scenes import FULL_HD, Pixels, Size, rgb_photo
from evrun import media
from evrun.media.video.decoding.decoder import FILE_THREADS

TITLE = "A 1080p H.264 file to 640x640 INT8"

_FRAMES = 240
_MODEL = media.ModelInput.ultralytics(dtype="int8", scale=1 / 255, zero_point=-128, layout="hwc")
_TO_INT8 = (np.arange(256) - 128).astype(np.int8)


def panning_frames(size: Size, count: int) -> Iterator[av.VideoFrame]:
    """The photograph in motion, with new sensor noise in every frame."""
    width, height = size
    scene = rgb_photo((width + 2 * count, height + count))
    for number in range(count):
        view = scene[number : number + height, 2 * number : 2 * number + width]
        noise = np.random.default_rng(number).integers(0, 4, view.shape, np.uint8)
        frame = av.VideoFrame.from_ndarray(np.asarray(cv2.add(view, noise), np.uint8), "rgb24")
        yield frame.reformat(format="yuv420p", dst_colorspace="itu601", dst_color_range=1)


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
            for name, peer in peers.items():
                if (error := np.abs(peer(path) - expected).mean()) > 1.5:
                    raise AssertionError(f"{TITLE}: OpenCV, {name}, is off by {error:.2f}")
            sides = {name: _side(peer, path) for name, peer in peers.items()}
            sides |= {"decoding": _side(_decode_alone, path), "ours": lambda: _ours(client, path)}
            totals = await awaited_medians(sides, seconds, is_long=True)
    times = {name: total / _FRAMES for name, total in totals.items()}
    fastest = min(peers, key=times.__getitem__)
    goal = 0.9 * times[fastest] / times["decoding"]
    return [
        Row(
            case=case,
            ours_seconds=times["ours"],
            peer=peer,
            peer_seconds=peer_seconds,
            required=required,
            goal=round(goal, 2),
        )
        for case, peer, peer_seconds, required, goal in (
            (TITLE, f"cv2.VideoCapture, {fastest}", times[fastest], 1.2, goal),
            (f"{TITLE}, against the default", "cv2.VideoCapture", times["as it comes"], 1.2, goal),
            (f"{TITLE}, against decoding alone", "PyAV", times["decoding"], None, 0.9),
        )
    ]
