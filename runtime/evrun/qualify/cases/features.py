"""Fast's and FastBrief's cases."""

import functools
from collections.abc import Iterator
from typing import Any

from evkernels.admission import Request, admit
from evkernels.ops.features.parameters import CornerSearch, Fast, FastBrief
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of

_TAILS = (1, 2, 14, 15, 16, 17, 30, 31, 32, 33, 65, 257, 1025)  # centres in a row
_ties = noise_of(0, 0, 0, 128, 255)
_specks = noise_of(*[100, 101, 103] * 85, 220)  # about one corner in 256 pixels


def cases() -> Iterator[Case]:
    yield from _cases(Fast, margin=6)
    yield from _cases(FastBrief, margin=30)


def _cases(kind: type[CornerSearch], margin: int) -> Iterator[Case]:
    find = functools.partial(_find, kind)
    yield case("tails/rows", *(find(margin + 3, margin + n, threshold=0) for n in _TAILS))
    yield case("pixels/flat", find(40, 70, pattern=constant(77), threshold=0))
    yield case(
        "pixels/thresholds",
        *(find(50, 70, pattern=_ties, threshold=level) for level in (126, 127, 128, 254, 255)),
    )
    for encoding in ("separate", "packed"):
        steps = (find(*outer, 37, 67, encoding=encoding) for outer in ((), (3,), (2, 1, 3)))
        yield case(f"ranks/{encoding}", *steps, input_shift=1, output_shift=4)
    for columns, rows, distance in ((1, 1, 0), (4, 3, 0), (7, 5, 6), (50, 40, 2), (2, 2, 9000)):
        grid = {"grid_columns": columns, "grid_rows": rows, "minimum_distance": distance}
        steps = (find(91, 103, pattern=pattern, capacity=101, **grid) for pattern in (noise, _ties))
        yield case(f"grids/{columns}x{rows}-{distance}-apart", *steps)

    full = find(2, 80, 90, capacity=64)
    yield case("reuse/full-to-empty", full, find(2, 80, 90, pattern=constant(0), capacity=64), full)
    workload = find(
        480, 640, pattern=_specks, capacity=500, grid_columns=8, grid_rows=6, minimum_distance=8
    )
    yield case("workloads/640x480-grid", workload, is_timed=True)


def _find(
    kind: type[CornerSearch],
    *shape: int,
    pattern: Pattern = noise,
    capacity: int = 1000,
    **parameters: Any,
) -> Step:
    op, inputs = kind(capacity=capacity, **parameters), (TensorSpec((*shape, 1), "uint8"),)
    return Step(op, inputs, admit(Request(op, inputs)).output_specs, pattern)
