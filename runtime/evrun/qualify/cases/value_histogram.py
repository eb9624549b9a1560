"""ValueHistogram's cases."""

from collections.abc import Iterator

from evkernels.layouts import Contiguous, Strided
from evkernels.ops.value_histogram.parameters import ValueHistogram
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of

_DOMAINS = {"uint32": (5, 2**32 - 9), "int32": (-(2**30), 2**31 - 1), "float32": (-3.3, 1000.7)}
_EDGES: dict[str, list[float]] = {
    "uint32": [n**4 for n in range(256)],
    "int32": [n**3 * 1000 for n in range(-128, 129)],
    "float32": [-1, 0, *(2.0**n for n in range(-127, 128))],
}
_TAILS = (1, 7, 8, 17, 255, 256, 257)
# Zeros, subnormals, infinities, NaNs, and numbers on and beside powers of two.
_corners = noise_of(0x00, 0x00, 0x00, 0x01, 0x3F, 0x40, 0x7F, 0x80, 0xFF)


def cases() -> Iterator[Case]:
    auto = ValueHistogram(bins=256, domain="auto")
    for dtype, domain in _DOMAINS.items():
        equal, irregular = (
            ValueHistogram(bins=100, domain=domain),
            ValueHistogram(edges=_EDGES[dtype]),
        )
        yield case(f"tails/{dtype}", *(_count(equal, dtype, rows) for rows in _TAILS))
        for name, op in (("domain", equal), ("auto", auto), ("edges", irregular)):
            steps = (_count(op, dtype, 30_011, pattern) for pattern in (noise, _corners))
            yield case(f"{name}/{dtype}", *steps)

    yield case("auto/one-value", _count(auto, "float32", 999, constant(0x42)))
    yield case("auto/only-nans", _count(auto, "float32", 999, constant(0xFF)))
    yield case("auto/strided", _count(auto, "int32", 5003, stride=12), input_shift=4)
    yield case("bins/70001", _count(ValueHistogram(bins=70_001, domain="auto"), "int32", 9001))

    latencies = ValueHistogram(edges=_EDGES["float32"])
    yield case("workloads/1m-auto", _count(auto, "int32", 10**6), is_timed=True)
    yield case("workloads/1m-edges", _count(latencies, "float32", 10**6), is_timed=True)


def _count(
    op: ValueHistogram, dtype: str, rows: int, pattern: Pattern = noise, stride: int | None = None
) -> Step:
    values = TensorSpec((rows,), dtype, Strided((stride,)) if stride else Contiguous())
    bins = op.bins or len(op.edges or ()) - 1
    return Step(op, (values,), (TensorSpec((bins,), "uint32"),), pattern)
