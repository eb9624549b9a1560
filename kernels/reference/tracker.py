"""Tracker, as the manual states it. All of an image's points move together."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array

F = np.float32


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return tracker(*inputs, **dataclasses.asdict(op))


def tracker(
    previous: Array,
    current: Array,
    seeds: Array,
    count: Array,
    status: Array | None = None,
    *,
    window_half: int = 10,
    max_iterations: int = 30,
    pyramid_levels: int = 3,
    error_threshold: float | None = None,
    min_eig_threshold: float = 0,
    require_convergence: bool = False,
    publish_error: bool = False,
) -> tuple[Array, ...]:
    points, tracked = np.zeros(seeds.shape, F), np.zeros(seeds.shape[:-1], np.int32)
    errors = np.zeros(tracked.shape, F)
    least = F(min_eig_threshold) * F((2 * window_half + 1) ** 2 * 1020**2)
    for image in np.ndindex(seeds.shape[:-2]):
        used = seeds[image][: max(count[image][0], 0)].astype(F)
        points[image][: len(used)], errors[image][: len(used)] = used, np.inf
        alive = _inside(used, previous[image])
        if status is not None:
            alive &= status[image][: len(used)] != 0
        slots = np.flatnonzero(alive)
        old, new = (_pyramid(frame[image][..., 0], pyramid_levels) for frame in (previous, current))
        results, steps, solved = _follow(old, new, used[slots], window_half, max_iterations, least)
        found = solved & _inside(results, previous[image])
        slots, results, steps = slots[found], results[found], steps[found]
        errors[image][slots] = _errors(old[0], new[0], used[slots], results, window_half)
        good = errors[image][slots] <= F(np.inf if error_threshold is None else error_threshold)
        if require_convergence:
            good &= _is_small(steps)
        points[image][slots[good]], tracked[image][slots[good]] = results[good], 1
    return (points, tracked, errors) if publish_error else (points, tracked)


def _last_pixel(image: Array) -> Array:
    return np.array([image.shape[1] - 1, image.shape[0] - 1])


def _inside(points: Array, image: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.all((points >= 0) & (points <= _last_pixel(image).astype(F)), axis=1)


def _pyramid(image: Array, top: int) -> list[Array]:
    levels = [image.astype(np.int32)]
    for _ in range(top):
        sums = np.pad(levels[-1], 1, mode="edge")
        for _ in "yx":
            taps = enumerate((1, 2, 1))
            sums = np.transpose(sum(weight * sums[i : len(sums) - 2 + i : 2] for i, weight in taps))
        levels.append((sums + 8) >> 4)
    return levels


def _nearest(values: Array) -> Array:
    return np.trunc(values + np.copysign(F(0.5), values)).astype(np.int64)


def _samples(image: Array, centres: Array, reach: int) -> Array:
    """[points, rows, columns]"""
    whole, part = np.divmod(centres, 128)
    pixels = whole[:, :, None] + np.arange(-reach, reach + 2)
    columns, rows = np.clip(pixels, 0, _last_pixel(image)[:, None]).transpose(1, 0, 2)
    block = image[rows[:, :, None], columns[:, None, :]]
    a, b = part.T[:, :, None, None]
    across = block[:, :, :-1] * (128 - a) + block[:, :, 1:] * a
    return (across[:, :-1] * (128 - b) + across[:, 1:] * b + 64) >> 7


def _in_view(image: Array, centres: Array, half: int) -> Array:
    places = centres[:, :, None] + 128 * np.arange(-half, half + 1)
    inside = (places >= 0) & (places <= 128 * _last_pixel(image)[:, None])
    return inside[:, 1, :, None] & inside[:, 0, None, :]


def _total(values: Array) -> Array:
    return values.sum(axis=(1, 2))


def _is_small(steps: Array) -> Array:
    return np.sum(steps * steps, axis=1) < F(14.7456)


def _errors(previous: Array, current: Array, seeds: Array, results: Array, half: int) -> Array:
    before = _samples(previous, _nearest(seeds * F(128)), half)
    after = _samples(current, _nearest(results * F(128)), half)
    return _total(np.abs(before - after)).astype(F) / F(128 * (2 * half + 1) ** 2)


def _refine(
    previous: Array,
    current: Array,
    origins: Array,
    guesses: Array,
    half: int,
    max_iterations: int,
    least: np.float32,
) -> tuple[Array, Array, Array]:
    around = _samples(previous, origins, half + 1)
    window = around[:, 1:-1, 1:-1]
    gx = (around[:, 1:-1, 2:] - around[:, 1:-1, :-2] + 32) >> 6
    gy = (around[:, 2:, 1:-1] - around[:, :-2, 1:-1] + 32) >> 6
    gx, gy = np.array([gx, gy]) * _in_view(previous, origins, half)
    sums = [_total(products).astype(F) for products in (gx * gx, gx * gy, gy * gy)]
    solved = (sums[0] > least) & ((sums[0] - least) * (sums[2] - least) > sums[1] * sums[1])

    offsets, steps = guesses.copy(), np.zeros(guesses.shape, F)
    moving = np.flatnonzero(solved)
    at = (origins + guesses)[moving]
    for _ in range(max_iterations):
        if not len(moving):
            break
        at = np.clip(at, -128 * half, 128 * (_last_pixel(current) + half))
        difference = (window[moving] - _samples(current, at, half)) * _in_view(current, at, half)
        ex, ey = (_total(difference * g[moving]).astype(F) for g in (gx, gy))
        xx, xy, yy = (total[moving] for total in sums)
        gain = F(4) / (xx * yy - xy * xy)
        sx, sy = (yy * ex - xy * ey) * gain, (xx * ey - xy * ex) * gain
        offsets[moving] = at - origins[moving]
        steps[moving] = np.stack([sx, sy], axis=1).clip(-(2**19), 2**19)
        goes_on = ~_is_small(steps[moving])
        at, moving = (at + _nearest(steps[moving]))[goes_on], moving[goes_on]
    return offsets, steps, solved


def _follow(
    previous: list[Array],
    current: list[Array],
    seeds: Array,
    half: int,
    max_iterations: int,
    least: np.float32,
) -> tuple[Array, Array, Array]:
    """The results, their last steps, and whether they had texture on every level that counts."""
    origins, guesses = _nearest(seeds * F(128)), np.zeros(seeds.shape, np.int64)
    kept = np.ones(len(seeds), bool)
    for level in reversed(range(len(previous))):
        old, new, centres = previous[level], current[level], origins >> level
        offsets, steps, solved = _refine(
            old, new, centres, guesses, half, max_iterations, F(0) if level else least
        )
        crosses_edge = ~_in_view(old, centres, half).all(axis=(1, 2))
        kept &= solved | (crosses_edge & (level > 0))
        guesses = 2 * (offsets + _nearest(steps))
    moves = (offsets.astype(F) + steps) / F(128)
    return np.where(moves == 0, seeds, seeds + moves), steps, kept
