"""SuperPoint's cases."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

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
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.operands.heads import Head
from evkernels.ops.superpoint.contract import output_specs
from evkernels.ops.superpoint.parameters import SuperPoint
from evkernels.spec import TensorSpec

_INT8 = (Head("logits", scale=0.0625, zero_point=-5), Head("descriptors", scale=0.02, zero_point=3))
_MODERATE = noise_of(0x3E, 0x3F, 0x40, 0xBF, 0xC0)  # any two or four make a float within 8 of zero
_SOME_NOT_FINITE = noise_of(0x7F, 0xFF, *(0x3F, 0x80, 0xC0, 0x40) * 10)
_DENSE = Contiguous()


def cases() -> Iterator[Case]:
    for profile in ("lightglue_v1", "magicleap_demo_v1"):
        for label, job in _variations(profile):
            yield Case(f"{profile}/{label}", job)
        crowded, empty = _job(profile), _job(profile, threshold=1)
        yield Case(f"{profile}/reuse", crowded, empty, _job(profile, (2, 3), capacity=7), crowded)
        frame = _job(profile, (60, 80), depth=256, pattern=(_sparse, noise), capacity=600)
        yield Case(f"workloads/640x480-{profile}", frame, kinds=EXACT | TIMED)
        for group in (_benchmarks, _seeds, _worst):
            yield from group(profile)


def _variations(profile: str) -> Iterator[tuple[str, CaseJob]]:
    for dtype, output in (("int8", "bfloat16"), ("bfloat16", "float32"), ("float32", "int8")):
        yield f"{dtype}-to-{output}", _job(profile, dtype=dtype, output=output, pattern=_MODERATE)
    yield "padded", _job(profile, layout=Strided((7 * 80, 80, 1)))
    yield "blocked", _job(profile, layout=MlaCBlocked((2, 4, 80)))
    tiles = MlaTiled((3, 2, 24), "pad_to_16")
    yield "tiled", _job(profile, dtype="bfloat16", layout=tiles, pattern=_MODERATE)
    for radius in (0, 2, 9):
        yield f"radius-{radius}", _job(profile, nms_radius=radius, border=radius)
    yield "one-cell", _job(profile, (1, 1), depth=1, border=0)
    yield "flat", _job(profile, pattern=(constant(0), noise), threshold=0)
    yield "not-finite", _job(profile, dtype="bfloat16", pattern=_SOME_NOT_FINITE)


def _benchmarks(profile: str) -> Iterator[Case]:
    int8 = Head("logits", scale=0.125, zero_point=-9), Head("descriptors", scale=0.03)
    for name, dtype, heads in (("INT8", "int8", int8), ("FP32", "float32", None)):
        job = _job(profile, (60, 80), 256, dtype, capacity=600, heads=heads)
        yield benchmark(f"SuperPoint, 640x480, {profile}, {name}", job, "superpoint_heads")


def _seeds(profile: str) -> Iterator[Case]:
    wide = _job(profile, (3, 35), 8, output="int8", capacity=100, nms_radius=1, border=1)
    tiled = _job(profile, (9, 4), 33, "bfloat16", MlaTiled((3, 2, 20)), nms_radius=32, border=0)
    large = _job(profile, (33, 32), 48, capacity=400)
    yield Case(f"{profile}/shapes", wide, tiled, large, kinds=SEED)


def _worst(profile: str) -> Iterator[Case]:
    """Ties everywhere, wide windows and borders, subnormal products, and a tile for each value."""
    heads = Head("logits", scale=1e-42), Head("descriptors", scale=1e-22)
    tied = partial(_job, profile, heads=heads, threshold=0)
    jobs = (
        tied(grid, depth, layout=layout, capacity=capacity, nms_radius=radius, border=border)
        for grid, depth, layout, capacity, radius, border in (
            ((60, 80), 256, _DENSE, 600, 4, 4),
            ((60, 80), 1, _DENSE, 1, 32, 0),
            ((512, 1), 1, _DENSE, 1, 32, 0),
            ((100, 100), 1, _DENSE, 1, 0, 400),
            ((100, 100), 1, _DENSE, 1, 1, 400),
            ((20, 20), 4096, _DENSE, 200, 0, 0),
            ((30, 30), 64, MlaTiled((1, 1, 1), "pad_to_16"), 2000, 0, 0),
            ((1, 1), 256, _DENSE, 65_536, 0, 4),
        )
    )
    yield Case(f"{profile}/ties", *jobs, kinds=WORST)


def _sparse(seed: str, nbytes: int) -> bytes:
    """A strong "no point" in every cell, and a strong pixel in about one of five."""
    levels = np.frombuffer(noise(seed, 2 * nbytes), np.uint8).reshape(2, -1, 65)
    codes = np.where(levels[0] == 0, levels[1] // 2, levels[1] // 2 - np.int16(128))
    codes[:, 64] = 110
    return bytes(codes.astype(np.int8))


def _job(
    profile: str,
    grid: tuple[int, int] = (5, 7),
    depth: int = 37,
    dtype: str = "int8",
    layout: Layout = _DENSE,
    output: str = "float32",
    pattern: Pattern | tuple[Pattern, ...] = noise,
    capacity: int = 70,
    **rules: Any,
) -> CaseJob:
    rules.setdefault("heads", _INT8 if dtype == "int8" else None)
    op = SuperPoint(profile=profile, **rules)
    inputs = tuple(TensorSpec((*grid, channels), dtype, layout) for channels in (65, depth))
    return CaseJob(op, inputs, output_specs(capacity, depth, output), pattern)
