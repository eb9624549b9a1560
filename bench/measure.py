"""Times our side and the peers' in turn, and compares medians."""

import functools
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

# Does the work so many times without a pause, and returns the seconds that count for each.
Timer = Callable[[int], Awaitable[list[float]]]
Work = Callable[[], Awaitable[object]]

_BURST = 8  # each side gets the caches to itself for a while, as it would in a program
_KERNEL_BURST = 24  # megabytes of data take about six runs to settle in a shared cache
_LEAST_ROUNDS = 5


@dataclass(frozen=True, kw_only=True)
class Row:
    case: str = ""
    isa: str = ""
    ours_seconds: float
    peer: str
    peer_seconds: float
    required: float
    goal: float
    at_most: bool = False  # the ratio is our time over the peer's, and should be small

    @classmethod
    def against_fastest(
        cls, times: Mapping[str, float], required: float, goal: float, at_most: bool = False
    ) -> "Row":
        """`times` has ours under "ours", and each peer's under its name."""
        peer = min(times.keys() - {"ours"}, key=times.__getitem__)
        return cls(
            ours_seconds=times["ours"],
            peer=peer,
            peer_seconds=times[peer],
            required=required,
            goal=goal,
            at_most=at_most,
        )

    @property
    def ratio(self) -> float:
        speed = self.peer_seconds / self.ours_seconds
        return 1 / speed if self.at_most else speed

    @property
    def passes(self) -> bool:
        return self.ratio <= self.required if self.at_most else self.ratio >= self.required

    def named(self, case: str, isa: str) -> "Row":
        return replace(self, case=case, isa=isa)


def wall_clock(work: Callable[[], object]) -> Timer:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    async def timer(count: int) -> list[float]:
        return [once() for _ in range(count)]

    return timer


async def medians(
    timers: Mapping[str, Timer], seconds: float, burst: int = _KERNEL_BURST
) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in timers}
    end, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, timer in timers.items():
            samples[name] += await timer(burst)
    return {name: statistics.median(times) for name, times in samples.items()}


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
