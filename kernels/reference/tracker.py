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
) -> tuple[Array, Array]:
    points, tracked = np.zeros(seeds.shape, F), np.zeros(seeds.shape[:-1], np.int32)
    for image in np.ndindex(seeds.shape[:-2]):
        used = seeds[image][: max(count[image][0], 0)].astype(F)
        points[image][: len(used)] = used
        alive = _inside(used, previous[image])
        if status is not None:
            alive &= status[image][: len(used)] != 0
        slots = np.flatnonzero(alive)
        old, new = (_pyramid(frame[image][..., 0], pyramid_levels) for frame in (previous, current))
        results, solved = _follow(old, new, used[slots], window_half, max_iterations)
        found = solved & _inside(results, previous[image])
        points[image][slots[found]], tracked[image][slots[found]] = results[found], 1
    return points, tracked


def _last_pixel(image: Array) -> Array:
    return np.array([image.shape[1] - 1, image.shape[0] - 1])


def _inside(points: Array, image: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.all((points >= 0) & (points <= _last_pixel(image).astype(F)), axis=1)


def _pyramid(image: Array, top: int) -> list[Array]:
    levels = [image.astype(np.int32)]
    for _ in range(top):
        sums = np.pad(levels[-1], 2, mode="edge")
        for _ in "yx":
            taps = enumerate((1, 4, 6, 4, 1))
            sums = np.transpose(sum(weight * sums[i : len(sums) - 4 + i : 2] for i, weight in taps))
        levels.append((sums + 128) >> 8)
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


def _refine(
    previous: Array, current: Array, origins: Array, guesses: Array, half: int, max_iterations: int
) -> tuple[Array, Array, Array]:
    around = _samples(previous, origins, half + 1)
    window = around[:, 1:-1, 1:-1]
    gx = (around[:, 1:-1, 2:] - around[:, 1:-1, :-2] + 32) >> 6
    gy = (around[:, 2:, 1:-1] - around[:, :-2, 1:-1] + 32) >> 6
    gx, gy = np.array([gx, gy]) * _in_view(previous, origins, half)
    sums, n = [_total(gx * gx), _total(gx * gy), _total(gy * gy)], (2 * half + 1) ** 2
    solved = (sums[0] > n) & ((sums[0] - n) * (sums[2] - n) > sums[1] ** 2)

    offsets, steps = guesses.copy(), np.zeros(guesses.shape, F)
    moving = np.flatnonzero(solved)
    at = (origins + guesses)[moving]
    for _ in range(max_iterations):
        if not len(moving):
            break
        at = np.clip(at, -128 * half, 128 * (_last_pixel(current) + half))
        difference = (window[moving] - _samples(current, at, half)) * _in_view(current, at, half)
        ex, ey = (_total(difference * g[moving]).astype(F) for g in (gx, gy))
        xx, xy, yy = (total[moving].astype(F) for total in sums)
        gain = F(4) / (xx * yy - xy * xy)
        sx, sy = (yy * ex - xy * ey) * gain, (xx * ey - xy * ex) * gain
        offsets[moving], steps[moving] = at - origins[moving], np.stack([sx, sy], axis=1)
        goes_on = sx * sx + sy * sy >= F(1.6384)
        at, moving = (at + _nearest(steps[moving]))[goes_on], moving[goes_on]
    return offsets, steps, solved


def _follow(
    previous: list[Array], current: list[Array], seeds: Array, half: int, max_iterations: int
) -> tuple[Array, Array]:
    origins, guesses = _nearest(seeds * F(128)), np.zeros(seeds.shape, np.int64)
    for level in reversed(range(len(previous))):
        offsets, steps, solved = _refine(
            previous[level], current[level], origins >> level, guesses, half, max_iterations
        )
        guesses = 2 * (offsets + _nearest(steps))
    moves = (offsets.astype(F) + steps) / F(128)
    return np.where(moves == 0, seeds, seeds + moves), solved
