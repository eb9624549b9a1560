"""Fast's and FastBrief's cases."""

import functools
from collections.abc import Iterator
from typing import Any

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    Pattern,
    benchmark,
    constant,
    noise,
    noise_of,
)
from evkernels.ops.features.parameters import CornerSearch, Fast, FastBrief
from evkernels.spec import TensorSpec

_TAILS = (1, 2, 14, 15, 16, 17, 30, 31, 32, 33, 65, 257, 1025)  # centres in a row
_ties = noise_of(0, 0, 0, 128, 255)
_specks = noise_of(*[100, 101, 103] * 85, 220)  # about one corner in 256 pixels


def cases() -> Iterator[Case]:
    yield from _exact(Fast, margin=6)
    yield from _exact(FastBrief, margin=30)
    for group in (_benchmarks, _growth, _seeds, _worst):
        yield from group()


def _exact(kind: type[CornerSearch], margin: int) -> Iterator[Case]:
    find = functools.partial(_find, kind)
    yield Case("tails/rows", *(find(margin + 3, margin + n, threshold=0) for n in _TAILS))
    yield Case("pixels/flat", find(40, 70, pattern=constant(77), threshold=0))
    yield Case(
        "pixels/thresholds",
        *(find(50, 70, pattern=_ties, threshold=level) for level in (126, 127, 128, 254, 255)),
    )
    for encoding in ("separate", "packed"):
        jobs = (find(*outer, 37, 67, encoding=encoding) for outer in ((), (3,), (2, 1, 3)))
        yield Case(f"ranks/{encoding}", *jobs, input_shift=1, output_shift=4)
    for columns, rows, distance in ((1, 1, 0), (4, 3, 0), (7, 5, 6), (50, 40, 2), (2, 2, 9000)):
        grid = _grid(columns, rows, distance)
        jobs = (find(91, 103, pattern=pattern, capacity=101, **grid) for pattern in (noise, _ties))
        yield Case(f"grids/{columns}x{rows}-{distance}-apart", *jobs)

    full = find(2, 80, 90, capacity=64)
    yield Case("reuse/full-to-empty", full, find(2, 80, 90, pattern=constant(0), capacity=64), full)
    workload = find(480, 640, pattern=_specks, capacity=500, **_grid(8, 6, 8))
    yield Case("workloads/640x480-grid", workload, kinds=EXACT | TIMED)


def _benchmarks() -> Iterator[Case]:
    """A capacity of 8192 holds all of the photograph's corners, about 1200."""
    for title, job in (
        ("Fast, 1080p photo", _find(Fast, 1080, 1920, capacity=8192)),
        ("Fast, 1080p photo, 16x9 grid, 8 apart", _find(Fast, 1080, 1920, **_grid(16, 9, 8))),
        ("FastBrief, 1080p photo", _find(FastBrief, 1080, 1920, capacity=8192)),
    ):
        yield benchmark(title, job, "photo")


def _growth() -> Iterator[Case]:
    """About 1080p at full capacity, and then a tenth of that. One pixel in ten is a corner."""

    def find(tenths: int, columns: int, rows: int, distance: int) -> CaseJob:
        grid = _grid(columns, max(rows * tenths // 10, 1), distance) if columns else {}
        height, capacity = 107 * tenths + 6, 65_536 * tenths // 10  # six rows hold no centre
        return _find(Fast, height, 1920, capacity=capacity, threshold=0, encoding="packed", **grid)

    for grid in ((0, 0, 0), (1, 1, 2), (16, 10, 1000), (320, 200, 5)):
        name = "{}x{} grid, {} apart".format(*grid) if any(grid) else "raster order"
        yield Case(f"growth/{name}", find(10, *grid), find(1, *grid), kinds=TIMED)


def _seeds() -> Iterator[Case]:
    for kind, widest in ((Fast, 4096), (FastBrief, 2048)):
        find = functools.partial(_find, kind, capacity=600)
        grids = (find(*shape, **_grid(5, 4, 3)) for shape in ((257, 1030), (17, 40, 400)))
        yield Case("large", *grids, find(257, 1030), find(65, widest), kinds=SEED)
        fine = find(45, 101, capacity=50, encoding="packed", **_grid(40, 9, 0))
        yield Case("fine-grid", fine, kinds=SEED)
        # Fewer rows than workers, and with their neighbours the centres fill whole vectors.
        yield Case("two-rows", find(32, 156, threshold=0), kinds=SEED)


def _worst() -> Iterator[Case]:
    """Crowded corners, a cell for each slot, the shortest distance, and the smallest images."""
    for name, kind, shape, capacity, cells in (
        ("one-slot", Fast, (1024, 1024), 1, 1),
        ("many-cells", Fast, (600, 600), 65_536, 256),
        ("many-images", Fast, (2000, 7, 7), 1, 1),
        ("empty-cells", Fast, (20, 7, 7), 65_536, 256),
        ("many-slots", FastBrief, (600, 600), 65_536, 1),
    ):
        job = _find(kind, *shape, capacity=capacity, threshold=0, **_grid(cells, cells, 2))
        yield Case(name, job, kinds=WORST)


def _grid(columns: int, rows: int, distance: int) -> dict[str, Any]:
    return {"grid_columns": columns, "grid_rows": rows, "minimum_distance": distance}


def _find(
    kind: type[CornerSearch],
    *shape: int,
    pattern: Pattern = noise,
    capacity: int = 1000,
    **parameters: Any,
) -> CaseJob:
    image = TensorSpec((*shape, 1), "uint8")
    return CaseJob(kind(capacity=capacity, **parameters), [image], pattern=pattern)
