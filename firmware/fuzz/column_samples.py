"""Valid requests for Scan and Reduce."""

import itertools
from collections.abc import Iterator, Sequence

from evkernels.admission import Request
from evkernels.contract import Operation
from evkernels.layouts import Contiguous, Strided
from evkernels.ops.reduce.contract import Reduce, ReduceKind
from evkernels.ops.scan.contract import Scan
from evkernels.spec import TensorSpec


def column_request(
    op: Operation, dtype: str, values: Sequence[int], mask: Sequence[int] = ()
) -> Request:
    """Takes the rows in each chunk. Every third chunk is strided."""
    chunks = [(rows, dtype) for rows in values] + [(rows, "uint32") for rows in mask]
    specs = tuple(
        TensorSpec((rows,), kind, Strided((12,)) if index % 3 == 2 else Contiguous())
        for index, (rows, kind) in enumerate(chunks)
    )
    return Request(op, specs, input_ports=("values",) * len(values) + ("mask",) * len(mask))


def scans() -> Iterator[Request]:
    for inclusive, dtype in ((False, "uint32"), (True, "int32")):
        for chunks in ([0], [37], [5, 0, 2100, 19], [30_000, 20_001, 7]):
            yield column_request(Scan(inclusive=inclusive), dtype, chunks)


def reductions() -> Iterator[Request]:
    for kind, dtype in itertools.product(ReduceKind, ("uint32", "int32", "float32")):
        op = Reduce(kind=kind)
        yield column_request(op, dtype, [0])
        yield column_request(op, dtype, [5, 0, 2100, 19], [70, 2050, 0, 4])
        if kind in (ReduceKind.SUM, ReduceKind.EXTENT):
            yield column_request(op, dtype, [50_000, 20_001, 7])
