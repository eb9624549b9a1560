"""Scan's and Reduce's cases."""

from collections.abc import Iterator

from evkernels.layouts import Contiguous, Strided
from evkernels.ops.reduce.contract import Reduce, ReduceKind
from evkernels.ops.scan.contract import Scan
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, noise, noise_of

_TAILS = (1, 15, 16, 17, 65_537)
_finite = noise_of(0x01, 0x3E, 0x41, 0x55, 0xC0, 0xD5)  # as floats; one NaN would hide a sum


def scan_cases() -> Iterator[Case]:
    for name, op in (("exclusive", Scan()), ("inclusive", Scan(inclusive=True))):
        yield case(f"tails/{name}", *(_step(op, "uint32", rows, rows) for rows in _TAILS))
    yield case("strided", _step(Scan(), "int32", 5003, 5003, stride=12), input_shift=4)
    yield case("workloads/1m", _step(Scan(), "uint32", 10**6, 10**6), is_timed=True)


def reduce_cases() -> Iterator[Case]:
    total = Reduce(kind=ReduceKind.SUM)
    for dtype in ("uint32", "int32", "float32"):
        kinds = (
            _step(Reduce(kind=kind), dtype, 1001, 1 + (kind == "extent")) for kind in ReduceKind
        )
        yield case(f"kinds/{dtype}", *kinds)
    yield case("tails/sum", *(_step(total, "float32", rows, 1, _finite) for rows in _TAILS))
    yield case("strided", _step(total, "float32", 5003, 1, _finite, stride=12), input_shift=4)
    yield case("workloads/1m-sum", _step(total, "float32", 10**6, 1, _finite), is_timed=True)


def _step(
    op: Scan | Reduce,
    dtype: str,
    rows: int,
    results: int,
    pattern: Pattern = noise,
    stride: int = 0,
) -> Step:
    values = TensorSpec((rows,), dtype, Strided((stride,)) if stride else Contiguous())
    return Step(op, (values,), (TensorSpec((results,), dtype),), pattern)
