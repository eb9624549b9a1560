"""The CPU that it takes to detect, crop and classify on three 1080p cameras."""

import contextlib
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import evrun
from bench.cameras.rtsp import Publisher, RtspServer
from bench.loads.processes import Answer, Main, in_a_process
from bench.measure import Row, Unit
from bench.models.free_models import OBJECTS, write_models
from bench.models.scripts import THRESHOLD, Plain, Progress, Tuned, run_script
from bench.pipelines.clip import Clip
from bench.pipelines.usage import cpu_seconds, family
from bench.scenes import FULL_HD
from bench.servers import Server, daemon_with_cameras
from evrun import media, stages

ONE_PROGRAM = "Three remote 1080p cameras: detect, crop and classify"
FOUR_PROGRAMS = "Four programs with that pipeline on the same cameras"

_CAMERAS = 3
_ROUNDS, _SECONDS, _TRIES = 3, 5, 8
_START_SECONDS = 60
_PIPELINE = evrun.Pipeline(
    objects=stages.Detect("detector", THRESHOLD, track=True),
    kinds=stages.Classify("classifier", of="objects"),
)


def measure_one_program(folder: Path) -> list[Row]:
    """The program reads the cameras itself, and sends their packets."""
    with _site(folder, fps := 15) as (daemon, urls, models):
        program = partial(_watch, daemon.tcp, [media.Source(url) for url in urls.values()])
        times = _compare(daemon, program, [*urls.values()], models, 1, fps)
    return _rows(ONE_PROGRAM, times, "the {} script", required=1, goal=0.6)


def measure_four_programs(folder: Path) -> list[Row]:
    """The cameras are the daemon's. They are slow, so that two cores can serve four scripts."""
    with _site(folder, fps := 5) as (daemon, urls, models):
        program = partial(_watch, daemon.tcp, [*urls])
        times = _compare(daemon, program, [*urls.values()], models, 4, fps)
    return _rows(FOUR_PROGRAMS, times, "four {} scripts", required=0.45, goal=0.3)


@contextlib.contextmanager
def _site(folder: Path, fps: int) -> Iterator[tuple[Server, dict[str, str], Path]]:
    clip, models = Clip.record(folder, FULL_HD, fps), write_models(folder)
    with RtspServer(folder) as server, contextlib.ExitStack() as cameras:
        urls = {f"camera{number}": server.new_url() for number in range(_CAMERAS)}
        for url in urls.values():
            cameras.enter_context(Publisher(url, clip.packets, fps))
        with daemon_with_cameras(folder, urls, "--models", str(models)) as daemon:
            yield daemon, urls, models


def _compare(
    daemon: Server, program: Main, urls: Sequence[str], models: Path, copies: int, fps: int
) -> dict[str, float]:
    """Each side's CPU for one camera's frame. They take turns."""
    sides: dict[str, Main] = {
        "ours": program,
        "plain": partial(run_script, Plain, urls, models),
        "tuned": partial(run_script, Tuned, urls, models),
    }
    times = {name: list[float]() for name in sides}
    for _ in range(_ROUNDS):
        for name, main in sides.items():
            with contextlib.ExitStack() as stack:
                asks = [stack.enter_context(in_a_process(main)) for _ in range(copies)]
                times[name].append(_cpu_a_frame(asks, daemon if name == "ours" else None, fps))
    return {name: statistics.median(each) for name, each in times.items()}


def _cpu_a_frame(asks: Sequence[Callable[[], Progress]], daemon: Server | None, fps: int) -> float:
    """Dropping a frame saves CPU, so a stretch with one is measured again."""
    deadline = time.monotonic() + _START_SECONDS
    while min(count for ask in asks for count in ask().frames) < 2 * fps:
        if time.monotonic() > deadline:
            raise AssertionError(f"a camera gave too few frames in {_START_SECONDS} s")
        time.sleep(0.5)
    for _ in range(_TRIES):
        before = [ask() for ask in asks]
        pids = [each.pid for each in before] + (family(daemon.pid) if daemon else [])
        started = cpu_seconds(pids)
        time.sleep(_SECONDS)
        used, after = cpu_seconds(pids) - started, [ask() for ask in asks]
        if [each.lost for each in after] == [each.lost for each in before]:
            frames = sum(sum(each.frames) for each in after) - sum(sum(b.frames) for b in before)
            return used * len(asks) / frames
    raise AssertionError(f"frames were dropped in {_TRIES} tries: is the machine busy?")


async def _watch(address: str, cameras: Sequence[str | media.Source], answer: Answer) -> None:
    async with (
        evrun.connect(address, shared_memory=False) as client,
        client.watch(_PIPELINE, cameras, in_flight=8) as results,
    ):

        def progress() -> Progress:
            lost = sum(stats.dropped + stats.failed for stats in results.stats.values())
            return Progress(os.getpid(), [frames[name] for name in results.stats], lost)

        frames = Counter[str]()
        answer(progress)
        async for seen in results:
            found, kinds = seen["objects"], seen["kinds"]
            if found.classes.tolist() != [*range(OBJECTS)] or len(kinds) != OBJECTS:
                raise AssertionError(f"frame {seen.id} has a wrong result")
            frames[seen.camera] += 1


def _rows(case: str, times: dict[str, float], peer: str, required: float, goal: float) -> list[Row]:
    row = partial(Row, ours=times["ours"], unit=Unit.CPU_MILLISECONDS, at_most=True)
    return [
        row(
            case=case,
            peer=peer.format("plain"),
            theirs=times["plain"],
            required=required,
            goal=goal,
        ),
        row(
            case=f"{case}, against tuning",
            peer=peer.format("tuned"),
            theirs=times["tuned"],
            required=None,
            goal=1,
        ),
    ]
