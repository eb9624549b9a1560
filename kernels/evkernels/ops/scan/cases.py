"""Scan's cases."""

from collections.abc import Iterator

from evkernels.catalogue import EXACT, SEED, TIMED, WORST, Case, column_job
from evkernels.ops.scan.contract import Scan

_TAILS = (1, 15, 16, 17, 65_537)


def cases() -> Iterator[Case]:
    exclusive, inclusive = Scan(), Scan(inclusive=True)
    for name, op in (("exclusive", exclusive), ("inclusive", inclusive)):
        yield Case(f"tails/{name}", *(column_job(op, "uint32", rows) for rows in _TAILS))
        chunks = [0], [5, 0, 2100, 19], [30_000, 20_001, 7]
        jobs = (column_job(op, "int32", *rows, strides=(0, 0, 12)) for rows in chunks)
        yield Case(f"chunks/{name}", *jobs, kinds=SEED)
    yield Case("strided", column_job(exclusive, "int32", 5003, strides=[12]), input_shift=4)
    yield Case("workloads/1m", column_job(exclusive, "uint32", 10**6), kinds=EXACT | TIMED | WORST)
    yield Case("cache-misses", column_job(exclusive, "uint32", 10_000, strides=[4160]), kinds=WORST)
