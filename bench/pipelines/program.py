"""A program that watches cameras, in a process of its own."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import evrun
from bench.loads.processes import Answer, in_a_process
from bench.pipelines.clip import Seen, Stage, fingerprint, places

_IN_FLIGHT = 8  # so that a hiccup of the host's drops no frame
_START_SECONDS = 30


@dataclass(frozen=True)
class Watches:
    stage: Stage
    cameras: Sequence[Sequence[str]]  # for each watch, which has a client of its own
    expected: Sequence[int]  # the fingerprint of each frame of the cameras' loop
    rate: int  # of the results from each camera
    fps: int | None = None


@dataclass(frozen=True)
class _Report:
    """What has happened since the last one."""

    pid: int
    seen: list[list[Seen]]  # by each watcher
    lost: int


class Program:
    def __init__(self, watches: Watches, ask: Callable[[], _Report]) -> None:
        self._watches, self._ask = watches, ask
        self.pid = ask().pid
        deadline = time.monotonic() + _START_SECONDS
        while not all(ask().seen):
            if time.monotonic() > deadline:
                raise AssertionError(f"a watcher got no frame in {_START_SECONDS} s")
            time.sleep(0.5)

    def kept_up(self, seconds: float) -> bool:
        """Whether it got every frame since the last call. It raises if any result was wrong."""
        report = self._ask()
        for seen in filter(None, report.seen):
            places(seen, self._watches.expected)
        due = self._watches.rate * seconds
        slack = 1 + 0.03 * due  # for the frames at either end
        return not report.lost and all(abs(len(seen) - due) <= slack for seen in report.seen)


@contextlib.contextmanager
def watching(address: str, watches: Watches) -> Iterator[Program]:
    """It gives the program once every watcher has frames."""
    with in_a_process(partial(_run, address, watches)) as ask:
        yield Program(watches, ask)


async def _run(address: str, watches: Watches, answer: Answer) -> None:
    pipeline = evrun.Pipeline(result=watches.stage)
    seen = [{camera: list[Seen]() for camera in cameras} for cameras in watches.cameras]
    opened, reported = list[evrun.Observations](), 0

    async def watch(frames: dict[str, list[Seen]]) -> None:
        async with (
            evrun.connect(address) as client,
            client.watch(pipeline, list(frames), fps=watches.fps, in_flight=_IN_FLIGHT) as results,
        ):
            opened.append(results)
            async for each in results:
                frames[each.camera].append(Seen(each.id, fingerprint(each["result"])))

    def report() -> _Report:
        nonlocal reported
        before = reported
        reported = sum(s.dropped + s.failed for results in opened for s in results.stats.values())
        taken = [frames for of_watch in seen for frames in of_watch.values()]
        for of_watch in seen:
            of_watch.update({camera: [] for camera in of_watch})
        return _Report(os.getpid(), taken, reported - before)

    answer(report)
    await asyncio.gather(*map(watch, seen))
