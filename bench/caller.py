"""What the caller waits: a call through the daemon, against the fastest library in its process."""

import asyncio
import itertools
import os
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import evrun
from bench.jobs import LETTERBOX, DeviceJob, HostJob, timed_case
from bench.measure import Row, Timer, medians, pin_threads, time_each, wall_clock
from bench.peers import Recipe, comparisons_of
from bench.servers import running_daemon
from bench.tiers import Settings
from evkernels.catalogue import Case

WAYS = ("device tensors", "plain arrays")

# Every side takes turns at so many copies of the input, so that none finds it in one core's cache.
_COPIES = 2


@dataclass(frozen=True)
class _Job:
    case: str
    on_device: tuple[float, float] = (1.3, 3)  # the required ratio, and the goal
    on_arrays: tuple[float, float] = (1, 2)


_JOBS = {
    "NV12 1080p to a 640x640 INT8 letterbox": _Job(LETTERBOX),
    "RGB 1080p to 455x256, antialiased": _Job(
        "preproc/RGB antialiased 1080p to 455x256 UINT8", (1.2, 2.5)
    ),
    "BoxDecode of a float32 YOLOv8 export": _Job(
        "box_decode/BoxDecode, YOLOv8 640, float32 export"
    ),
    "Histogram of a 1080p photograph": _Job("histogram/Histogram, 1080p photo"),
    "RGB 1080p to 416x234 FP32 CHW": _Job(
        "preproc/RGB 1080p to 416x234 FP32 Planar", (1, 2), (0.7, 1.5)
    ),
}


class _Calls:
    """Times our calls, and keeps the kernel's part of each."""

    def __init__(self, calls: Sequence[Callable[[], Awaitable[evrun.Result]]]) -> None:
        self._calls = itertools.cycle(calls)
        self._result: evrun.Result
        self.kernel_seconds = list[float]()

    async def __call__(self, count: int) -> list[float]:
        times = []
        for _ in range(count):
            times += await time_each(self._call, 1)
            self.kernel_seconds.append(self._result.timing.kernel)
        return times

    async def _call(self) -> None:
        self._result = await next(self._calls)()  # letting go of the last result counts too


def measure_caller(settings: Settings) -> list[Row]:
    chosen = [title for title in _JOBS if any(settings.wants(f"{title}, {way}") for way in WAYS)]
    if not chosen:
        return []
    with running_daemon(settings.threads) as daemon:
        rows = [row for one in chosen for row in asyncio.run(_compare(daemon.unix, one, settings))]
    return [row for row in rows if settings.wants(row.case)]


async def _compare(address: str, title: str, settings: Settings) -> list[Row]:
    job = _JOBS[title]
    case = timed_case(job.case)
    copies = [replace(HostJob.of(case)) for _ in range(_COPIES)]  # each makes its own arrays
    peers = _peers(case, copies, settings.threads)
    async with evrun.connect(address) as client:
        on_device = _Calls([(await DeviceJob.prepare(client, copy)).run for copy in copies])
        on_arrays = _Calls([partial(_run_on_arrays, client, copy) for copy in copies])
        for copy in copies:
            copy.require_exact(await copy.run(client))
        ours = dict(zip(WAYS, (on_device, on_arrays), strict=True))
        # A wait varies more than a kernel's time does, and these are the headlines.
        times = await medians({**ours, **peers}, 3 * settings.seconds, rivals=peers)
        isa = (await client.status()).devices[0].isa
    theirs, rows = {name: times[name] for name in peers}, []
    for way, targets in zip(WAYS, (job.on_device, job.on_arrays), strict=True):
        row = Row.against_fastest({"ours": times[way], **theirs}, *targets)
        row = replace(row, kernel_seconds=statistics.median(ours[way].kernel_seconds))
        rows.append(row.named(f"{title}, {way}", isa))
    return rows


async def _run_on_arrays(client: evrun.Client, job: HostJob) -> evrun.Result:
    result = await client.run(job.op, *job.arrays, outputs=job.outputs)
    for tensor in result:
        np.asarray(tensor)
    return result


def _peers(case: Case, copies: Sequence[HostJob], threads: int) -> dict[str, Timer]:
    """Those of all the case's kernel rows."""
    recipes: dict[str, list[Recipe]] = {}
    for comparison, copy in itertools.product(comparisons_of(case), copies):
        for name, peer in comparison.checked_peers(copy).items():
            assert not isinstance(peer, HostJob)
            recipes.setdefault(name + comparison.suffix, []).append(peer)
    return {name: _pinned(each, threads) for name, each in recipes.items()}


def _pinned(recipes: Sequence[Recipe], threads: int) -> Timer:
    """Some peers hand each call to a thread of their own, and waking another core costs more."""
    turns, cores = itertools.cycle(recipes), sorted(os.sched_getaffinity(0))
    timer = wall_clock(lambda: next(turns)())

    async def pinned(count: int) -> list[float]:
        pin_threads(cores[:threads])
        try:
            return await timer(count)
        finally:
            pin_threads(cores)

    return pinned
