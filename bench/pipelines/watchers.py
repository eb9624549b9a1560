"""What more watchers and more cameras cost. One program stays, while another comes and goes."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.measure import Row, Unit
from bench.pipelines.clip import Clip
from bench.pipelines.program import Program, Watches, watching
from bench.pipelines.usage import cpu_seconds, family, resident_bytes
from bench.scenes import FULL_HD
from bench.servers import Server, daemon_with_cameras
from evrun import media, ops

SECOND_WATCHER = "A second watcher, of Histogram at 5 frames a second"
TENFOLD_CAMERAS = "Ten times the cameras"
TENFOLD_WATCHERS = "Ten times the watchers"

_MODEL = media.ModelInput.ultralytics(dtype="int8", scale=1 / 255, zero_point=-128, layout="hwc")
_SMALL, _SMALL_FPS, _FEW = (160, 120), 10, 3
_ROUNDS = 5
_TRIES = 8


class _Use(NamedTuple):
    cpu_seconds: float  # in each second
    resident_bytes: int


def _use(daemon: Server, programs: Sequence[Program], seconds: float) -> _Use:
    """Dropping a frame saves CPU, so a stretch with one is measured again."""
    for _ in range(_TRIES):
        pids = [*family(daemon.pid), *(program.pid for program in programs)]
        for program in programs:
            program.kept_up(0)
        start, before = time.monotonic(), cpu_seconds(pids)
        time.sleep(seconds)
        used, lasted = cpu_seconds(pids) - before, time.monotonic() - start
        kept_up = [program.kept_up(lasted) for program in programs]
        if all(kept_up):
            return _Use(used / lasted, resident_bytes([*family(daemon.pid), programs[0].pid]))
    raise AssertionError(f"frames were dropped or late in {_TRIES} tries: is the machine busy?")


def _alternate(
    daemon: Server, first: Watches, more: Watches, seconds: float
) -> tuple[list[_Use], list[_Use]]:
    """Each round's use with the first program alone, and with both."""
    alone, together = [], []
    with watching(daemon.unix, first) as staying:
        for _ in range(_ROUNDS):
            time.sleep(0.5)  # the daemon clears up after the other
            alone.append(_use(daemon, [staying], seconds))
            with watching(daemon.unix, more) as visiting:
                together.append(_use(daemon, [staying, visiting], seconds))
    return alone, together


def _cpu_row(
    case: str, ours: list[_Use], peer: str, theirs: list[_Use], required: float, goal: float
) -> Row:
    return Row(
        case=case,
        ours=statistics.median(use.cpu_seconds for use in ours),
        peer=peer,
        theirs=statistics.median(use.cpu_seconds for use in theirs),
        unit=Unit.CPU_MILLISECONDS,
        required=required,
        goal=goal,
        at_most=True,
    )


async def measure_second_watcher(folder: Path) -> list[Row]:
    clip, histogram = Clip.record(folder, FULL_HD, 30), ops.Histogram()
    first = Watches(_MODEL, [["door"]], await clip.expected(_MODEL), clip.fps)
    second = Watches(histogram, [["door"]], await clip.expected(histogram), 5, fps=5)
    with daemon_with_cameras(folder, {"door": clip.path}) as daemon:
        alone, together = _alternate(daemon, first, second, seconds=4)
    return [_cpu_row(SECOND_WATCHER, together, "the first alone", alone, 1.15, 1.05)]


async def measure_tenfold_cameras(folder: Path) -> list[Row]:
    names = [f"camera{number}" for number in range(10 * _FEW)]
    return await _tenfold(TENFOLD_CAMERAS, folder, [names[:_FEW]], [names[_FEW:]])


async def measure_tenfold_watchers(folder: Path) -> list[Row]:
    return await _tenfold(TENFOLD_WATCHERS, folder, [["door"]] * _FEW, [["door"]] * 9 * _FEW)


async def _tenfold(
    case: str, folder: Path, few: list[list[str]], rest: list[list[str]]
) -> list[Row]:
    clip, stage = Clip.record(folder, _SMALL, _SMALL_FPS), ops.Histogram()
    expected = await clip.expected(stage)
    first, more = (Watches(stage, cameras, expected, clip.fps) for cameras in (few, rest))
    cameras = {name: clip.path for names in (*few, *rest) for name in names}
    with daemon_with_cameras(folder, cameras) as daemon:
        tenth, whole = _alternate(daemon, first, more, seconds=2)
    memory = Row(
        case=f"{case}: memory in the last round",
        ours=whole[-1].resident_bytes,
        peer="the second round",  # the first fills pools and heaps
        theirs=whole[1].resident_bytes,
        unit=Unit.KIB,
        required=1.05,
        goal=1,
        at_most=True,
    )
    return [_cpu_row(case, whole, "a tenth of them", tenth, 12, 10), memory]
