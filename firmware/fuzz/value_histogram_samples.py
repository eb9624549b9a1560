"""Valid requests for ValueHistogram."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from column_samples import column_request

from evkernels.admission import Request
from evkernels.ops.value_histogram.parameters import ValueHistogram
from evkernels.spec import TensorSpec

_CHUNKS, _MASK_CHUNKS = [5, 0, 2100, 19], [70, 2050, 0, 4]


def value_histograms() -> Iterator[Request]:
    for dtype in ("uint32", "int32", "float32"):
        ops = [
            ValueHistogram(bins=256, domain="auto"),
            ValueHistogram(bins=3000, domain=(0, 2**31 - 1)),
            ValueHistogram(edges=[2**power for power in range(31)]),
            ValueHistogram(edges=[*range(200), *range(2**20, 2**30, 2**25)]),
        ]
        for op in ops:
            yield column_request(op, dtype, _CHUNKS, _MASK_CHUNKS)
        for op in ops[::2]:
            yield column_request(op, dtype, [50_000, 20_001, 7])
        yield column_request(ValueHistogram(bins=70_000, domain="auto"), dtype, [300])
        for port, bins in itertools.product(("domain", "edges"), (1, 3)):
            request = column_request(ValueHistogram(bins=bins), dtype, _CHUNKS)
            bounds = TensorSpec((2 if port == "domain" else bins + 1,), dtype)
            yield replace(
                request, inputs=(*request.inputs, bounds), input_ports=(*request.input_ports, port)
            )
