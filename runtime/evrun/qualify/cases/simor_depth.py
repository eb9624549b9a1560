"""SimorDepth's cases."""

import struct
from collections.abc import Iterator

from evkernels.ops.simor_depth.contract import SimorDepth, input_specs, output_specs
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, exactly, noise, noise_of

_NEAR_AND_FAR = noise_of(0, 0, 1, 2, 7, 255)  # as disparities: unknown, saturating and tiny depths


def cases() -> Iterator[Case]:
    for width in (8, 10, 14, 16, 18, 30, 34, 66):
        yield case(f"tails/{width}", _frame(10, width))
    yield case("shapes/widest", _frame(8, 2048))
    yield case("shapes/tallest", _frame(1536, 8))
    yield case("disparity/noise", _frame(64, 98, disparity=noise))
    yield case("disparity/unknown", _frame(8, 22, disparity=constant(0)))
    yield case("calibration/infinite-depth", _frame(8, 22, bf=3e38))
    yield case("calibration/subnormal-focal-length", _frame(8, 22, f=1e-44))
    yield case("calibration/subnormal-depth", _frame(8, 22, bf=1e-38, f=2))
    yield case("alignment/4", _frame(12, 38), input_shift=4, output_shift=4)
    large = _frame(48, 70)
    yield case("reuse/recalibrated", large, _frame(48, 70, bf=999.5, f=77), _frame(8, 8), large)
    yield case("workloads/640x360", _frame(360, 640), is_timed=True)


def _frame(
    height: int,
    width: int,
    disparity: Pattern = _NEAR_AND_FAR,
    bf: float = 48_000.5,
    f: float = 410.25,
) -> Step:
    projection = struct.pack("<3f", f, width // 2, height / 2 - 0.25)
    patterns = (noise, noise, noise, disparity, exactly(struct.pack("<f", bf)), exactly(projection))
    return Step(SimorDepth(), input_specs(height, width), output_specs(height, width), patterns)
