"""SimorDepth's cases."""

import struct
from collections.abc import Iterator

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
    exactly,
    noise,
    noise_of,
)
from evkernels.ops.simor_depth.contract import SimorDepth, input_specs

_NEAR_AND_FAR = noise_of(0, 0, 1, 2, 7, 255)  # as disparities: unknown, saturating and tiny depths


def cases() -> Iterator[Case]:
    for width in (8, 10, 14, 16, 18, 30, 34, 66):
        yield Case(f"tails/{width}", _frame(10, width))
    yield Case("shapes/widest", _frame(8, 2048))
    yield Case("shapes/tallest", _frame(1536, 8))
    yield Case("disparity/noise", _frame(64, 98, disparity=noise))
    yield Case("disparity/unknown", _frame(8, 22, disparity=constant(0)))
    yield Case("calibration/infinite-depth", _frame(8, 22, bf=3e38))
    yield Case("calibration/subnormal-focal-length", _frame(8, 22, f=1e-44))
    yield Case("calibration/subnormal-depth", _frame(8, 22, bf=1e-38, f=2))
    yield Case("alignment/4", _frame(12, 38), input_shift=4, output_shift=4)
    large = _frame(48, 70)
    yield Case("reuse/recalibrated", large, _frame(48, 70, bf=999.5, f=77), _frame(8, 8), large)
    yield Case("workloads/640x360", _frame(360, 640), kinds=EXACT | TIMED)
    yield benchmark("SimorDepth, 640x360", _frame(360, 640), "stereo_photo")
    yield Case("large", _frame(100, 166), kinds=SEED)
    sizes = (360, 640), (1536, 8), (8, 8)
    subnormal = (_frame(*size, disparity=noise, bf=1e-37, f=0.9) for size in sizes)
    yield Case("subnormal-results", *subnormal, kinds=WORST)


def _frame(
    height: int,
    width: int,
    disparity: Pattern = _NEAR_AND_FAR,
    bf: float = 48_000.5,
    f: float = 410.25,
) -> CaseJob:
    projection = struct.pack("<3f", f, width // 2, height / 2 - 0.25)
    patterns = (noise, noise, noise, disparity, exactly(struct.pack("<f", bf)), exactly(projection))
    return CaseJob(SimorDepth(), input_specs(height, width), pattern=patterns)
