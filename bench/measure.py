"""Times our side and the peers' in turn, and compares medians."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Timer = Callable[[], float]  # does the work once, and returns the seconds that count

_BURST = 8  # each side gets the caches to itself for a while, as it would in a program
_LEAST_ROUNDS = 5


@dataclass(frozen=True, kw_only=True)
class Row:
    case: str
    isa: str
    ours_seconds: float
    peer: str
    peer_seconds: float
    required: float
    goal: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.ours_seconds

    @property
    def passes(self) -> bool:
        return self.ratio >= self.required


def wall_clock(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return timer


def medians(timers: Mapping[str, Timer], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in timers}
    end, rounds = time.monotonic() + seconds, 0
    while rounds < _LEAST_ROUNDS or time.monotonic() < end:
        rounds += 1
        for name, timer in timers.items():
            samples[name] += [timer() for _ in range(_BURST)]
    return {name: statistics.median(times) for name, times in samples.items()}
