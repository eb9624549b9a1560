"""Tracker's cases."""

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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
from evkernels.ops.tracker.contract import Tracker
from evkernels.spec import TensorSpec

_Shape = tuple[int, ...]  # of the images, without the channel

_BLUR, _SHIFT = 8, (3, 2)
_SMALL = (61, 83)
_STRAYS = (math.nan, math.inf, -math.inf, 3e38, -0.5, 82.5, -0.0, 0.0, 60.0, 30.25)


def cases() -> Iterator[Case]:
    for group in (_exact, _seeds, _worst):
        yield from group()
    full_hd = _track(Tracker(), (1080, 1920), 500)
    yield benchmark("Tracker, 1080p, 500 points", full_hd, "moving_photo")


def _exact() -> Iterator[Case]:
    usual = Tracker()
    yield Case("seeds/int32", _track(usual, _SMALL, 20, "int32"), input_shift=4, output_shift=4)
    yield Case("seeds/float32", _track(usual, _SMALL, 20))
    pairs = [value for x in _STRAYS for y in _STRAYS for value in (x, y)]
    strays = exactly(struct.pack(f"<{len(pairs)}f", *pairs))
    yield Case("seeds/strays", _with(_track(usual, _SMALL, len(pairs) // 2), 2, strays))
    yield Case("windows/1-to-15", *(_track(Tracker(window_half=n), _SMALL, 6) for n in (1, 7, 15)))
    yield Case("levels/0-to-4", *(_track(Tracker(pyramid_levels=n), _SMALL, 6) for n in range(5)))
    yield Case("levels/7x7", _track(Tracker(window_half=2, pyramid_levels=4), (7, 7), 9))
    yield Case("counts/batch", _track(usual, (2, 2, 33, 47), 5, counts=(3, -1, 2**31 - 1, 0)))

    job = _track(usual, _SMALL, 16)
    yield Case("images/identical", _with(job, 1, _view(_SMALL, (0, 0))))
    yield Case("images/unrelated-to-flat", _with(job, 1, noise), _with(job, 0, constant(90)))
    yield Case("prior-status/some-lost", _with_prior_status(job))
    # The vendor's own node takes only whole seeds.
    yield Case("counts/int32", _track(usual, (2, 2, 33, 47), 5, "int32", (3, -1, 2**31 - 1, 0)))
    others = Tracker(window_half=4, max_iterations=3, pyramid_levels=1)
    yield Case("windows/int32", _track(others, _SMALL, 20, "int32"))
    yield Case("workloads/vga-100", _track(usual, (480, 640), 100, "int32"), kinds=EXACT | TIMED)
    checks = (
        Tracker(publish_error=True),
        Tracker(error_threshold=0.1),
        Tracker(min_eig_threshold=1e-4),
        Tracker(max_iterations=2, pyramid_levels=1, require_convergence=True),
    )
    yield Case("quality/each-check", *(_track(op, _SMALL, 20) for op in checks))
    yield Case("workloads/720p-200", _track(usual, (720, 1280), 200), kinds=EXACT | TIMED)


def _seeds() -> Iterator[Case]:
    """Batches, because the fuzzer's noise makes only about half of the counts positive."""
    slowest = Tracker(window_half=15, max_iterations=1000, pyramid_levels=4)
    smallest = Tracker(window_half=1, max_iterations=5, pyramid_levels=0)
    for name, job in (
        ("usual", _track(Tracker(), (4, 45, 71), 40)),
        ("large", _with_prior_status(_track(Tracker(pyramid_levels=1), (3, 150, 301), 60))),
        ("wide", _with_prior_status(_track(Tracker(window_half=4), (1, 9, 4096), 9, "int32"))),
        ("slowest", _track(slowest, (8, 7, 7), 4)),
        ("many-points", _with_prior_status(_track(smallest, (5, 30, 20), 300))),
        ("error", _track(Tracker(error_threshold=9, publish_error=True), (4, 45, 71), 20)),
        ("int32", _track(smallest, (5, 8, 33), 30, "int32")),
    ):
        yield Case(f"batches/{name}", job, kinds=SEED)


def _worst() -> Iterator[Case]:
    """Windows that cross both edges, windows that miss the caches, and little but pyramids."""
    jobs = []
    for shape, capacity, half, iterations, levels in (
        ((1, 4096, 7), 20, 15, 1000, 0),
        ((1, 4096, 7), 100, 7, 100, 0),
        ((1, 4096, 4096), 10_000, 1, 1, 0),
        ((1, 4096, 7), 100, 4, 300, 0),
        ((1, 4096, 7), 2000, 1, 30, 0),
        ((1, 4096, 4096), 10_000, 7, 1, 0),
        ((1, 4096, 4096), 1, 1, 1, 4),
        ((5000, 7, 7), 1, 1, 1, 4),
    ):
        op = Tracker(window_half=half, max_iterations=iterations, pyramid_levels=levels)
        # Against a black image, each point takes the same step for ever.
        jobs.append(_with(_with(_track(op, shape, capacity, "int32"), 0, noise), 1, constant(0)))
    yield Case("unsettled", *jobs, kinds=WORST)


def _track(
    op: Tracker, shape: _Shape, capacity: int, dtype: str = "float32", counts: Sequence[int] = ()
) -> CaseJob:
    outer = shape[:-2]
    image, points = TensorSpec((*shape, 1), "uint8"), TensorSpec((*outer, capacity, 2), dtype)
    patterns = (
        _view(shape, (0, 0)),
        _view(shape, _SHIFT),
        functools.partial(_points, shape, dtype),
        exactly(np.array(counts or [capacity] * math.prod(outer), "<i4").tobytes()),
    )
    return CaseJob(op, [image, image, points, TensorSpec((*outer, 1), "int32")], pattern=patterns)


def _with(job: CaseJob, index: int, pattern: Pattern) -> CaseJob:
    """The job with another pattern for one input."""
    assert isinstance(job.pattern, tuple)
    return replace(job, pattern=(*job.pattern[:index], pattern, *job.pattern[index + 1 :]))


def _with_prior_status(job: CaseJob) -> CaseJob:
    inputs = (*job.inputs, TensorSpec(job.inputs[2].shape[:-1], "int32"))
    longer = replace(job, inputs=inputs, ports=("previous", "current", "points", "count", "status"))
    return _with(longer, 4, noise_of(0, 0, 0, 0, 0, 1))


def _view(shape: _Shape, corner: tuple[int, int]) -> Pattern:
    """A view, from `corner`, of blurred noise that is the same for every view."""

    def view(_: str, __: int) -> bytes:
        *outer, height, width = shape
        whole = (*outer, height + 2 * _BLUR, width + 2 * _BLUR)
        grain = np.frombuffer(noise("scene", math.prod(whole)), np.uint8).reshape(whole)
        x, y = corner
        rows = sliding_window_view(grain, _BLUR, axis=-2).sum(axis=-1)
        sums = sliding_window_view(rows, _BLUR, axis=-1).sum(axis=-1)
        pixels = sums[..., y : y + height, x : x + width] // _BLUR**2
        return bytes(pixels.astype(np.uint8).tobytes())

    return view


def _points(shape: _Shape, dtype: str, seed: str, nbytes: int) -> bytes:
    """Anywhere in the image, in 256ths of a pixel."""
    words = np.frombuffer(noise(seed, nbytes), "<u4").reshape(-1, 2)
    points = words % [256 * (shape[-1] - 1), 256 * (shape[-2] - 1)] / 256
    return bytes(points.astype(np.dtype(dtype).newbyteorder("<")).tobytes())
