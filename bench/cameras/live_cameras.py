"""Eight cameras and a consumer that is too slow for them: age, memory and fairness."""

import asyncio
import contextlib
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

import evrun
from bench.cameras.clips import camera_packets, panning_frames
from bench.cameras.rtsp import Publisher, RtspServer
from bench.scenes import Size
from evrun import media

TITLE = "Eight live cameras"

_CAMERAS = 8
_FPS = 30
_CONSUMER_SECONDS = 0.05
_MAX_AGE = 0.2
_WARM_UP_SECONDS = 5
_HALF_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Crowd:
    case: str
    median_age: float
    oldest_age: float
    longest_wait: float  # the age less the time in the function, which is what max_age limits
    mebibytes: tuple[float, float]  # the most that was resident in each half of the run
    done: tuple[int, int]  # by the least and the most served camera

    @property
    def passes(self) -> bool:
        return (
            self.longest_wait < 2 * _MAX_AGE  # an overloaded loop is late with its timers
            and self.oldest_age < 1
            and self.mebibytes[1] < 1.15 * self.mebibytes[0]
            and self.done[0] > self.done[1] / 4
        )


def _publish(urls: list[str], size: Size) -> None:
    """In a process of its own, so that its memory is not counted."""
    packets = camera_packets(panning_frames(size, 2 * _FPS), size, _FPS, 4 * size[0] * size[1])
    with contextlib.ExitStack() as publishers:
        for url in urls:
            publishers.enter_context(Publisher(url, packets, _FPS))
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()


async def _consume(urls: list[str], case: str) -> Crowd:
    model, process = media.ModelInput.ultralytics(), psutil.Process()

    async def prepare(frame: media.Frame) -> tuple[object, float]:
        started = time.monotonic()
        return await model.preprocess(client, frame), time.monotonic() - started

    async with evrun.local() as client, media.process(urls, prepare, max_age=_MAX_AGE) as results:

        async def take_for(seconds: float) -> list[tuple[str, float, float, int]]:
            taken, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                frame, (_, worked) = await anext(results)
                taken.append(
                    (frame.source, frame.age, frame.age - worked, process.memory_info().rss)
                )
                await asyncio.sleep(_CONSUMER_SECONDS)
            return taken

        await take_for(_WARM_UP_SECONDS)
        first, second = await take_for(_HALF_SECONDS), await take_for(_HALF_SECONDS)
    for stats in results.stats.values():
        if stats.failed or stats.sent != stats.done + stats.dropped:
            raise AssertionError(f"{case}: frames are unaccounted for in {stats}")
    sources, ages, waits, _ = zip(*first, *second, strict=True)
    done = [sources.count(url) for url in urls]
    before, after = (max(rss for *_, rss in half) / 2**20 for half in (first, second))
    return Crowd(
        case=case,
        median_age=statistics.median(ages),
        oldest_age=max(ages),
        longest_wait=max(waits),
        mebibytes=(before, after),
        done=(min(done), max(done)),
    )


def _run_consumer(urls: list[str], case: str) -> Crowd:
    """In a new process, so that the memory of earlier suites is not counted."""
    return asyncio.run(_consume(urls, case))


def measure_crowd(size: Size) -> Crowd:
    with tempfile.TemporaryDirectory() as folder, RtspServer(Path(folder)) as server:
        urls = [server.new_url() for _ in range(_CAMERAS)]
        spawn = multiprocessing.get_context("spawn")
        cameras = spawn.Process(target=_publish, args=(urls, size))
        cameras.start()
        try:
            while server.log().count("is publishing") < _CAMERAS:
                if not cameras.is_alive():
                    raise AssertionError("the cameras did not start")
                time.sleep(0.1)
            with ProcessPoolExecutor(1, spawn) as consumer:
                return consumer.submit(_run_consumer, urls, f"{TITLE}, {size[1]}p").result()
        finally:
            cameras.kill()
            cameras.join()
