"""SuperPoint's cases."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.operands.heads import Head
from evkernels.ops.superpoint.contract import output_specs
from evkernels.ops.superpoint.parameters import SuperPoint
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of

_INT8 = (Head("logits", scale=0.0625, zero_point=-5), Head("descriptors", scale=0.02, zero_point=3))
_MODERATE = noise_of(0x3E, 0x3F, 0x40, 0xBF, 0xC0)  # any two or four make a float within 8 of zero
_SOME_NOT_FINITE = noise_of(0x7F, 0xFF, *(0x3F, 0x80, 0xC0, 0x40) * 10)
_DENSE = Contiguous()


def cases() -> Iterator[Case]:
    for profile in ("lightglue_v1", "magicleap_demo_v1"):
        for label, step in _steps(profile):
            yield case(f"{profile}/{label}", step)
        crowded, empty = _step(profile), _step(profile, threshold=1)
        yield case(f"{profile}/reuse", crowded, empty, _step(profile, (2, 3), capacity=7), crowded)
        frame = _step(profile, (60, 80), depth=256, pattern=(_sparse, noise), capacity=600)
        yield case(f"workloads/640x480-{profile}", frame, is_timed=True)


def _steps(profile: str) -> Iterator[tuple[str, Step]]:
    for dtype, output in (("int8", "bfloat16"), ("bfloat16", "float32"), ("float32", "int8")):
        yield f"{dtype}-to-{output}", _step(profile, dtype=dtype, output=output, pattern=_MODERATE)
    yield "padded", _step(profile, layout=Strided((7 * 80, 80, 1)))
    yield "blocked", _step(profile, layout=MlaCBlocked((2, 4, 80)))
    tiles = MlaTiled((3, 2, 24), "pad_to_16")
    yield "tiled", _step(profile, dtype="bfloat16", layout=tiles, pattern=_MODERATE)
    for radius in (0, 2, 9):
        yield f"radius-{radius}", _step(profile, nms_radius=radius, border=radius)
    yield "one-cell", _step(profile, (1, 1), depth=1, border=0)
    yield "flat", _step(profile, pattern=(constant(0), noise), threshold=0)
    yield "not-finite", _step(profile, dtype="bfloat16", pattern=_SOME_NOT_FINITE)


def _sparse(seed: str, nbytes: int) -> bytes:
    """A strong "no point" in every cell, and a strong pixel in about one of five."""
    levels = np.frombuffer(noise(seed, 2 * nbytes), np.uint8).reshape(2, -1, 65)
    codes = np.where(levels[0] == 0, levels[1] // 2, levels[1] // 2 - np.int16(128))
    codes[:, 64] = 110
    return bytes(codes.astype(np.int8))


def _step(
    profile: str,
    grid: tuple[int, int] = (5, 7),
    depth: int = 37,
    dtype: str = "int8",
    layout: Layout = _DENSE,
    output: str = "float32",
    pattern: Pattern | tuple[Pattern, ...] = noise,
    capacity: int = 70,
    **rules: Any,
) -> Step:
    op = SuperPoint(profile=profile, heads=_INT8 if dtype == "int8" else None, **rules)
    inputs = tuple(TensorSpec((*grid, channels), dtype, layout) for channels in (65, depth))
    return Step(op, inputs, output_specs(capacity, depth, output), pattern)
