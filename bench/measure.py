"""Times our side and the peers' in turn, and compares medians."""

import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

# Does the work so many times without a pause, and returns the seconds that count for each.
Timer = Callable[[int], Awaitable[list[float]]]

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


async def medians(timers: Mapping[str, Timer], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in timers}
    end, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, timer in timers.items():
            samples[name] += await timer(_KERNEL_BURST)
    return {name: statistics.median(times) for name, times in samples.items()}


async def awaited_medians(
    sides: Mapping[str, Callable[[], Awaitable[object]]], seconds: float, is_long: bool
) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in sides}
    end, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, side in sides.items():
            for _ in range(1 if is_long else _BURST):
                start = time.perf_counter()
                await side()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}
