"""Valid requests for Fast and FastBrief."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from evkernels.admission import Request
from evkernels.ops.features.parameters import Fast, FastBrief, FeatureEncoding
from evkernels.spec import TensorSpec


def features() -> Iterator[Request]:
    for kind, encoding in itertools.product((Fast, FastBrief), FeatureEncoding):
        raster = kind(capacity=50, threshold=10, encoding=encoding)
        coarse = replace(raster, grid_columns=3, grid_rows=2, minimum_distance=4)
        fine = replace(raster, grid_columns=40, grid_rows=9)
        for op, shape in itertools.product((raster, coarse, fine), ((3, 33, 31), (45, 101))):
            yield Request(op, (TensorSpec((*shape, 1), "uint8"),))
    for shape in ((257, 1030), (17, 40, 400)):
        op = FastBrief(capacity=200, threshold=90, grid_columns=5, grid_rows=4, minimum_distance=3)
        yield Request(op, (TensorSpec((*shape, 1), "uint8"),))
    yield Request(FastBrief(capacity=600), (TensorSpec((257, 1030, 1), "uint8"),))
    # Fewer rows than workers, and with their neighbours the centres fill whole vectors.
    yield Request(FastBrief(capacity=50, threshold=0), (TensorSpec((32, 156, 1), "uint8"),))
    yield Request(Fast(capacity=600), (TensorSpec((65, 4096, 1), "uint8"),))
