"""Histogram's cases."""

from collections.abc import Iterator
from functools import partial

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
from evkernels.ops.histogram.contract import Histogram
from evkernels.spec import TensorSpec

# Where a vector, a transfer or a worker's share is likely to end.
_BLOCKS = (32, 64, 128, 256, 1024, 4096, 16384, 65536)
_TAILS = (*range(1, 18), *(block + over for block in _BLOCKS for over in (-1, 0, 1)))
_PIXELS: dict[str, Pattern] = {
    "noise": noise,
    "black": constant(0),
    "white": constant(255),
    "two-levels": noise_of(127, 128),
    "ramp": lambda _, nbytes: (bytes(range(256)) * (nbytes // 256 + 1))[:nbytes],
}


def cases() -> Iterator[Case]:
    for pixels in _TAILS:
        yield Case(f"tails/{pixels}", _count(1, pixels))
    for name, pattern in _PIXELS.items():
        # A flat image of this size overflows a 16-bit counter in each of four workers.
        yield Case(f"pixels/{name}", _count(521, 1031, pattern=pattern))

    for outer in ((), (3,), (2, 3), (2, 1, 3)):
        yield Case(f"ranks/{len(outer) + 3}", _count(*outer, 19, 23))
    yield Case("shapes/one-column", _count(40_009, 1))
    yield Case("shapes/one-row", _count(1, 40_009))
    yield Case("shapes/many-tiny-images", _count(67, 3, 5))
    yield Case("shapes/few-large-images", _count(3, 301, 443))
    for shift in (1, 7, 33):
        yield Case(f"alignment/{shift}", _count(2, 97, 211), input_shift=shift, output_shift=16)

    large = _count(5, 257, 263)
    yield Case("reuse/large-to-small", large, _count(2, 31, 33), _count(1, 1), large)
    yield Case("reuse/noise-to-flat", large, _count(4, 257, 263, pattern=constant(9)))

    timed = partial(Case, kinds=EXACT | TIMED)
    full_hd, flat = _count(1080, 1920), _count(1080, 1920, pattern=constant(16))
    yield timed("workloads/1x1", _count(1, 1))
    yield timed("workloads/640x480", _count(480, 640))
    yield benchmark("Histogram, 1080p photo", full_hd, "photo")
    yield timed("workloads/1080p", full_hd, title="Histogram, 1080p random")
    yield timed("workloads/1080p-flat", flat, title="Histogram, 1080p constant")
    yield timed("workloads/16-of-224x224", _count(16, 224, 224))
    yield Case("tiny", _count(32, 32), kinds=TIMED)

    yield Case("many-large-images", _count(17, 1, 16_001), kinds=SEED)
    shapes = (2048, 2048), (20_000, 1, 1), (2000, 1, 1024), (64, 256, 256)
    yield Case("batches", *(_count(*shape) for shape in shapes), kinds=WORST)


def _count(*shape: int, pattern: Pattern = noise) -> CaseJob:
    return CaseJob(Histogram(), [TensorSpec((*shape, 1), "uint8")], pattern=pattern)
