"""Photographs to ImageNet tensors through `apply_each`, against a loop with Pillow."""

import os
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import evrun
from bench.cameras.photographs import make_photographs, pillow_loop
from bench.measure import Row, Unit
from bench.pipelines.usage import cpu_seconds, family
from evrun import media

_COUNT = 500
TITLE = f"{_COUNT} mixed photographs to ImageNet tensors"

_PIPELINE = evrun.Pipeline(input=media.ModelInput.imagenet())
_PEER = "Pillow with draft()"
_WARM_UP = 50
_ROUNDS = 3
_MOST_ERROR = 0.03  # under two levels of 255; the two may reduce a JPEG by different factors

Tensors = list[NDArray[np.float32]]


def _require_close(paths: list[Path], ours: Tensors, theirs: Tensors) -> None:
    for path, our, their in zip(paths, ours, theirs, strict=True):
        if not (error := np.abs(our.reshape(their.shape) - their).mean()) <= _MOST_ERROR:
            raise AssertionError(f"{TITLE}: {path.name} is off by {error:.3f}")


async def measure_photographs(folder: Path) -> list[Row]:
    paths = make_photographs(folder, _COUNT)

    async def ours(paths: list[Path], draft: bool) -> Tensors:
        each = client.apply_each(_PIPELINE, paths, draft=draft)
        return [seen["input"].array async for seen in each]

    async def pillow(paths: list[Path]) -> Tensors:
        return pillow_loop(paths)

    sides: dict[str, Callable[[list[Path]], Awaitable[Tensors]]] = {
        TITLE: partial(ours, draft=False),
        f"{TITLE}, with `draft=True`": partial(ours, draft=True),
        _PEER: pillow,
    }
    walls, cpus = ({name: list[float]() for name in sides} for _ in range(2))
    async with evrun.local() as client:
        for side in sides.values():
            await side(paths[:_WARM_UP])
        for _ in range(_ROUNDS):
            tensors = []
            for name, side in sides.items():
                pids = [os.getpid()] if side is pillow else family(os.getpid())
                start, before = time.perf_counter(), cpu_seconds(pids)
                tensors.append(await side(paths))
                walls[name].append((time.perf_counter() - start) / _COUNT)
                cpus[name].append((cpu_seconds(pids) - before) / _COUNT)
            for own in tensors[:-1]:
                _require_close(paths, own, tensors[-1])
    return [
        Row(
            case=case,
            ours=statistics.median(times[name]),
            peer=_PEER,
            theirs=statistics.median(times[_PEER]),
            unit=unit,
            required=required,
            goal=goal,
        )
        for name in list(sides)[:-1]
        for case, times, unit, required, goal in (
            (name, walls, Unit.MICROSECONDS, 1.2, 2),
            (f"{name}: CPU", cpus, Unit.CPU_MILLISECONDS, None, 1),
        )
    ]
