"""Reduce's cases."""

from collections.abc import Iterator
from functools import partial

from evkernels.catalogue import EXACT, SEED, TIMED, WORST, Case, column_job, noise_of
from evkernels.ops.reduce.contract import Reduce, ReduceKind

_TAILS = (1, 15, 16, 17, 65_537)
_finite = noise_of(0x01, 0x3E, 0x41, 0x55, 0xC0, 0xD5)  # as floats; one NaN would hide a sum


def cases() -> Iterator[Case]:
    ops = [Reduce(kind=kind) for kind in ReduceKind]
    for dtype in ("uint32", "int32", "float32"):
        yield Case(f"kinds/{dtype}", *(column_job(op, dtype, 1001) for op in ops))
        for chunks, mask in (
            ([0], []),
            ([5, 0, 2100, 19], [70, 2050, 0, 4]),
            ([50_000, 20_001], []),
        ):
            jobs = (column_job(op, dtype, *chunks, mask=mask, strides=(0, 0, 12)) for op in ops)
            yield Case(f"chunks/{dtype}-{len(chunks)}", *jobs, kinds=SEED)

    total = partial(column_job, Reduce(kind="sum"), "float32", pattern=_finite)
    yield Case("tails/sum", *map(total, _TAILS))
    yield Case("strided", total(5003, strides=[12]), input_shift=4)
    yield Case("workloads/1m-sum", total(10**6), kinds=EXACT | TIMED)

    for name, rows, stride in (("packed", 10**6, 0), ("cache-misses", 10_000, 4160)):
        jobs = (column_job(op, "float32", rows, strides=[stride]) for op in ops)
        yield Case(name, *jobs, kinds=WORST)
