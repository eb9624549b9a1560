"""Tracker's cases."""

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evkernels.ops.tracker.contract import Tracker
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, exactly, noise, noise_of

_Shape = tuple[int, ...]  # of the images, without the channel

_BLUR, _SHIFT = 8, (3, 2)
_SMALL = (61, 83)
_STRAYS = (math.nan, math.inf, -math.inf, 3e38, -0.5, 82.5, -0.0, 0.0, 60.0, 30.25)


def cases() -> Iterator[Case]:
    usual = Tracker()
    yield case("seeds/int32", _track(usual, _SMALL, 20, "int32"), input_shift=4, output_shift=4)
    yield case("seeds/float32", _track(usual, _SMALL, 20))
    pairs = [value for x in _STRAYS for y in _STRAYS for value in (x, y)]
    strays = exactly(struct.pack(f"<{len(pairs)}f", *pairs))
    yield case("seeds/strays", _with(_track(usual, _SMALL, len(pairs) // 2), 2, strays))
    yield case("windows/1-to-15", *(_track(Tracker(window_half=n), _SMALL, 6) for n in (1, 7, 15)))
    yield case("levels/0-to-4", *(_track(Tracker(pyramid_levels=n), _SMALL, 6) for n in range(5)))
    yield case("levels/7x7", _track(Tracker(window_half=2, pyramid_levels=4), (7, 7), 9))
    yield case("counts/batch", _track(usual, (2, 2, 33, 47), 5, counts=(3, -1, 2**31 - 1, 0)))

    step = _track(usual, _SMALL, 16)
    yield case("images/identical", _with(step, 1, _scene(_SMALL, (0, 0))))
    yield case("images/unrelated-to-flat", _with(step, 1, noise), _with(step, 0, constant(90)))
    yield case("prior-status/some-lost", _with_prior_status(step))
    yield case("workloads/720p-200", _track(usual, (720, 1280), 200), is_timed=True)


def _track(
    op: Tracker, shape: _Shape, capacity: int, dtype: str = "float32", counts: Sequence[int] = ()
) -> Step:
    outer, counts = shape[:-2], counts or (capacity,)
    image, seeds = TensorSpec((*shape, 1), "uint8"), TensorSpec((*outer, capacity, 2), dtype)
    return Step(
        op,
        (image, image, seeds, TensorSpec((*outer, 1), "int32")),
        (TensorSpec(seeds.shape, "float32"), TensorSpec(seeds.shape[:-1], "int32")),
        (
            _scene(shape, (0, 0)),
            _scene(shape, _SHIFT),
            functools.partial(_seeds, shape, dtype),
            exactly(struct.pack(f"<{len(counts)}i", *counts)),
        ),
    )


def _with(step: Step, index: int, pattern: Pattern) -> Step:
    assert isinstance(step.pattern, tuple)
    return replace(step, pattern=(*step.pattern[:index], pattern, *step.pattern[index + 1 :]))


def _with_prior_status(step: Step) -> Step:
    longer = replace(step, inputs=(*step.inputs, step.outputs[1]), optional_ports=("status",))
    return _with(longer, 4, noise_of(0, 0, 0, 0, 0, 1))


def _scene(shape: _Shape, corner: tuple[int, int]) -> Pattern:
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


def _seeds(shape: _Shape, dtype: str, seed: str, nbytes: int) -> bytes:
    """Anywhere in the image, in 256ths of a pixel."""
    words = np.frombuffer(noise(seed, nbytes), "<u4").reshape(-1, 2)
    points = words % [256 * (shape[-1] - 1), 256 * (shape[-2] - 1)] / 256
    return bytes(points.astype(np.dtype(dtype).newbyteorder("<")).tobytes())
