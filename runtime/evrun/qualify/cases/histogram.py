"""Histogram's cases."""

from collections.abc import Iterator

from evkernels.ops.histogram.contract import Histogram
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of, ramp

# Where a vector, a transfer or a worker's share is likely to end.
_BLOCKS = (32, 64, 128, 256, 1024, 4096, 16384, 65536)
_TAILS = (*range(1, 18), *(block + over for block in _BLOCKS for over in (-1, 0, 1)))
_PIXELS = {
    "noise": noise,
    "black": constant(0),
    "white": constant(255),
    "two-levels": noise_of(127, 128),
    "ramp": ramp,
}


def cases() -> Iterator[Case]:
    for pixels in _TAILS:
        yield case(f"tails/{pixels}", _count(1, pixels))
    for name, pattern in _PIXELS.items():
        # A flat image of this size overflows a 16-bit counter in each of four workers.
        yield case(f"pixels/{name}", _count(521, 1031, pattern=pattern))

    for outer in ((), (3,), (2, 3), (2, 1, 3)):
        yield case(f"ranks/{len(outer) + 3}", _count(*outer, 19, 23))
    yield case("shapes/one-column", _count(40_009, 1))
    yield case("shapes/one-row", _count(1, 40_009))
    yield case("shapes/many-tiny-images", _count(67, 3, 5))
    yield case("shapes/few-large-images", _count(3, 301, 443))
    for shift in (1, 7, 33):
        yield case(f"alignment/{shift}", _count(2, 97, 211), input_shift=shift, output_shift=16)

    large = _count(5, 257, 263)
    yield case("reuse/large-to-small", large, _count(2, 31, 33), _count(1, 1), large)
    yield case("reuse/noise-to-flat", large, _count(4, 257, 263, pattern=constant(9)))

    yield case("workloads/1x1", _count(1, 1), is_timed=True)
    yield case("workloads/640x480", _count(480, 640), is_timed=True)
    yield case("workloads/1080p", _count(1080, 1920), is_timed=True)
    yield case("workloads/1080p-flat", _count(1080, 1920, pattern=constant(16)), is_timed=True)
    yield case("workloads/16-of-224x224", _count(16, 224, 224), is_timed=True)


def _count(*shape: int, pattern: Pattern = noise) -> Step:
    image, counts = TensorSpec((*shape, 1), "uint8"), TensorSpec((*shape[:-2], 256), "int32")
    return Step(Histogram(), (image,), (counts,), pattern)
