"""ValueHistogram's cases."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    benchmark,
    column_job,
    constant,
    noise,
    noise_of,
)
from evkernels.ops.value_histogram.parameters import ValueHistogram
from evkernels.spec import TensorSpec

_DOMAINS = {"uint32": (5, 2**32 - 9), "int32": (-(2**30), 2**31 - 1), "float32": (-3.3, 1000.7)}
_EDGES: dict[str, list[float]] = {
    "uint32": [n**4 for n in range(256)],
    "int32": [n**3 * 1000 for n in range(-128, 129)],
    "float32": [-1, 0, *(2.0**n for n in range(-127, 128))],
}
_TAILS = (1, 7, 8, 17, 255, 256, 257)
# Zeros, subnormals, infinities, NaNs, and numbers on and beside powers of two.
_corners = noise_of(0x00, 0x00, 0x00, 0x01, 0x3F, 0x40, 0x7F, 0x80, 0xFF)
_AUTO = ValueHistogram(bins=256, domain="auto")


def cases() -> Iterator[Case]:
    for group in (_exact, _timed, _seeds, _worst):
        yield from group()


def _exact() -> Iterator[Case]:
    for dtype, domain in _DOMAINS.items():
        equal = ValueHistogram(bins=100, domain=domain)
        irregular = ValueHistogram(edges=_EDGES[dtype])
        yield Case(f"tails/{dtype}", *(column_job(equal, dtype, rows) for rows in _TAILS))
        for name, op in (("domain", equal), ("auto", _AUTO), ("edges", irregular)):
            jobs = (column_job(op, dtype, 30_011, pattern=pattern) for pattern in (noise, _corners))
            yield Case(f"{name}/{dtype}", *jobs)

    yield Case("auto/one-value", column_job(_AUTO, "float32", 999, pattern=constant(0x42)))
    yield Case("auto/only-nans", column_job(_AUTO, "float32", 999, pattern=constant(0xFF)))
    yield Case("auto/strided", column_job(_AUTO, "int32", 5003, strides=[12]), input_shift=4)
    yield Case("bins/70001", column_job(replace(_AUTO, bins=70_001), "int32", 9001))


def _timed() -> Iterator[Case]:
    powers = ValueHistogram(edges=_EDGES["float32"])
    yield Case("workloads/1m-auto", column_job(_AUTO, "int32", 10**6), kinds=EXACT | TIMED)
    yield Case("workloads/1m-edges", column_job(powers, "float32", 10**6), kinds=EXACT | TIMED)
    # The speed depends on how the edges cluster, so the published figures need this very draw.
    random = np.random.Generator(np.random.PCG64(0).advance(10_219_789))
    edges = np.exp(np.sort(random.uniform(-12, 2, 257))).astype(np.float32)
    for name, op, scene in (
        ("256 bins", ValueHistogram(bins=256, domain=(-4, 4)), "normal_values"),
        ("257 irregular edges", ValueHistogram(edges=edges.tolist()), "latencies"),
    ):
        job = column_job(op, "float32", 10**7)
        yield benchmark(f"ValueHistogram, 10M float32, {name}", job, scene)


def _seeds() -> Iterator[Case]:
    doubling = ValueHistogram(edges=[2**power for power in range(31)])
    clustered = ValueHistogram(edges=[*range(200), *range(2**20, 2**30, 2**25)])
    ops = _AUTO, ValueHistogram(bins=3000, domain=(0, 2**31 - 1)), doubling, clustered
    for dtype in _DOMAINS:
        many_bins = column_job(replace(_AUTO, bins=70_000), dtype, 300)
        yield Case(f"many-bins/{dtype}", many_bins, kinds=SEED)
        for rows, mask in (([5, 0, 2100, 19], [70, 2050, 0, 4]), ([50_000, 20_001, 7], [])):
            jobs = (column_job(op, dtype, *rows, mask=mask, strides=(0, 0, 12)) for op in ops)
            yield Case(f"chunks/{dtype}-{len(rows)}", *jobs, kinds=SEED)
        for port, bins, bounds in (("domain", 3, 2), ("edges", 1, 2), ("edges", 3, 4)):
            inputs = TensorSpec((2124,), dtype), TensorSpec((bounds,), dtype)
            job = CaseJob(ValueHistogram(bins=bins), inputs, ports=("values", port))
            yield Case(f"ports/{dtype}-{port}-{bins}", job, kinds=SEED)


def _worst() -> Iterator[Case]:
    """Subnormal and crowded edges, long division, and counters that miss the caches."""
    crowded = [n * 2.0**-149 for n in range(254)] + [1, 1e30, 1e38]
    for name, dtype, rows, op in (
        ("any-floats", "float32", 10**6, _AUTO),
        ("crowded-edges", "float32", 10**6, ValueHistogram(edges=crowded)),
        ("even-edges", "uint32", 10**6, ValueHistogram(edges=range(0, 2**32, 2**24))),
        ("many-bins", "uint32", 10**6, replace(_AUTO, bins=4_000_000)),
        ("one-row", "int32", 1, replace(_AUTO, bins=65_536)),
    ):
        yield Case(name, column_job(op, dtype, rows), kinds=WORST)
