"""Times our side and the peers' in turn, and compares medians."""

import contextlib
import functools
import math
import os
import statistics
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

# Does the work so many times without a pause, and returns the seconds that count for each.
Timer = Callable[[int], Awaitable[list[float]]]
Work = Callable[[], Awaitable[object]]

_BURST = 8  # each side gets the caches to itself for a while, as it would in a program
_KERNEL_BURST = 24  # megabytes of data take about six runs to settle in a shared cache
_LONGEST_BURST = 0.25  # seconds; work that takes so long has outgrown the caches
_TRIAL = 3  # runs of each side that come first, and do not count
_HOPELESS = 2  # times the best peer's median
_LEAST_ROUNDS = 5


class Unit(StrEnum):
    """What a row is shown in. It holds seconds, bytes, or a score from 0 to 1."""

    MICROSECONDS = "µs"
    CPU_MILLISECONDS = "ms of CPU"
    KIB = "KiB"
    IDF1 = "% IDF1"

    def show(self, amount: float) -> str:
        return (
            f"{amount * _SCALES[self]:.{1 if self in (Unit.CPU_MILLISECONDS, Unit.IDF1) else 0}f}"
        )


_SCALES = {Unit.MICROSECONDS: 1e6, Unit.CPU_MILLISECONDS: 1e3, Unit.KIB: 1 / 1024, Unit.IDF1: 100}


@dataclass(frozen=True, kw_only=True)
class Row:
    case: str = ""
    isa: str = ""
    ours: float
    peer: str
    theirs: float
    unit: Unit = Unit.MICROSECONDS
    required: float | None  # none if the row is only reported
    goal: float
    at_most: bool = False  # the ratio is ours over the peer's, and should be small
    kernel_seconds: float | None = None  # the part of our time that the firmware measured
    peers: Mapping[str, float] = field(default_factory=dict)  # each one's seconds

    @classmethod
    def against_fastest(
        cls, times: Mapping[str, float], required: float | None, goal: float, at_most: bool = False
    ) -> "Row":
        """`times` has ours under "ours", and each peer's under its name."""
        peers = {name: seconds for name, seconds in times.items() if name != "ours"}
        peer = min(peers, key=peers.__getitem__)
        return cls(
            ours=times["ours"],
            peer=peer,
            theirs=times[peer],
            required=required,
            goal=goal,
            at_most=at_most,
            peers=peers,
        )

    @property
    def ratio(self) -> float:
        speed = self.theirs / self.ours
        return 1 / speed if self.at_most or self.unit is Unit.IDF1 else speed

    @property
    def passes(self) -> bool:
        if self.required is None:
            return True
        return self.ratio <= self.required if self.at_most else self.ratio >= self.required

    def named(self, case: str, isa: str) -> "Row":
        return replace(self, case=case, isa=isa)


def time_calls(work: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times


def wall_clock(work: Callable[[], object]) -> Timer:
    async def timer(count: int) -> list[float]:
        return time_calls(work, count)

    return timer


async def medians(
    timers: Mapping[str, Timer],
    seconds: float,
    burst: int = _KERNEL_BURST,
    rivals: Collection[str] = (),
) -> dict[str, float]:
    """Of the `rivals`, only the fastest counts, so one that cannot be that gets no more turns."""
    samples, bursts = dict[str, list[float]](), dict.fromkeys(timers, 1)
    if burst > 1:
        samples = {name: await timer(_TRIAL) for name, timer in timers.items()}
        bursts = {
            name: min(burst, math.ceil(_LONGEST_BURST / min(samples[name])))
            for name in _still_running(samples, rivals)
        }
    samples |= {name: [] for name in bursts}
    end, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, count in bursts.items():
            samples[name] += await timers[name](count)
        if rounds == 1:
            running = _still_running({name: samples[name] for name in bursts}, rivals)
            bursts = {name: bursts[name] for name in running}
    return {name: statistics.median(times) for name, times in samples.items()}


def _still_running(samples: Mapping[str, list[float]], rivals: Collection[str]) -> list[str]:
    """A rival drops out if even its fastest run is far behind."""
    typical = (statistics.median(times) for name, times in samples.items() if name in rivals)
    limit = _HOPELESS * min(typical, default=0)
    return [name for name, times in samples.items() if name not in rivals or min(times) <= limit]


async def awaited_medians(
    sides: Mapping[str, Work], seconds: float, is_long: bool
) -> dict[str, float]:
    timers = {name: functools.partial(time_each, side) for name, side in sides.items()}
    return await medians(timers, seconds, 1 if is_long else _BURST)


async def time_each(work: Work, count: int) -> list[float]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
    return times


def pin_threads(cores: Collection[int]) -> None:
    """Keeps every thread of this process, and whatever it starts, on these cores."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
