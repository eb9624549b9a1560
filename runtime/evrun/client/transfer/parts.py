"""Copies only the parts of an input that its job reads, where that is quicker than copying all."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.regions import Region, Regions
from evkernels.spec import TensorSpec

LEAST_INPUT_BYTES = 256 << 10  # a smaller one is copied sooner than its parts are worked out
# What starting a copy and starting a row cost, as the bytes that the same time would copy.
_PART_BYTES, _ROW_BYTES = 48 << 10, 256
_MOST_SHARE = 0.8


class Part(NamedTuple):
    where: tuple[Any, ...]  # an index into the values
    is_row_read: NDArray[np.bool] | None


class PlanReads:
    """The parts to copy of a plan's inputs. Nothing is worked out until an array needs them."""

    def __init__(self, specs: Sequence[TensorSpec], read: Callable[[], Sequence[Regions]]) -> None:
        self._specs = specs
        self._read = read

    @functools.cached_property
    def parts(self) -> list[list[Part] | None]:
        """For each input. None is all of it."""
        return list(map(_cheapest_parts, self._specs, self._read()))


def copy_parts(parts: Sequence[Part], source: NDArray[Any], destination: NDArray[Any]) -> None:
    for where, is_row_read in parts:
        given, room = source[where], destination[where]
        if is_row_read is not None and _has_packed_rows(given) and _has_packed_rows(room):
            # One memcpy for each row. Indexing by a list of rows would copy them twice.
            np.copyto(_whole_rows(room), _whole_rows(given), where=is_row_read)
        else:
            room[...] = given


def _cheapest_parts(spec: TensorSpec, regions: Regions) -> list[Part] | None:
    if regions is None or spec.nbytes < LEAST_INPUT_BYTES:
        return None
    parts, cost = [], 0
    for region in regions:
        part, part_cost = _part_of(spec, region)
        parts.append(part)
        if (cost := cost + part_cost) > _MOST_SHARE * spec.nbytes:
            return None
    return parts


def _part_of(spec: TensorSpec, region: Region) -> tuple[Part, int]:
    *outer, _, _, channels = spec.shape
    image, rows, columns, is_row_read = region
    count = rows.stop - rows.start
    if is_row_read is not None:
        read = np.flatnonzero(is_row_read)
        count, steps = len(read), np.diff(read)
        if count > 1 and (steps == steps[0]).all():
            first, last, step = map(int, (read[0], read[-1], steps[0]))
            rows, is_row_read = slice(rows.start + first, rows.start + last + 1, step), None
    leading: tuple[Any, ...] = (...,)
    if image is None:
        count *= math.prod(outer)
    elif outer:
        leading = np.unravel_index(image, outer)
    row_bytes = (columns.stop - columns.start) * channels * spec.dtype.itemsize
    cost = _PART_BYTES + count * (_ROW_BYTES + row_bytes)
    return Part((*leading, rows, columns, slice(None)), is_row_read), cost


def _has_packed_rows(pixels: NDArray[Any]) -> bool:
    return bool(pixels[(0,) * (pixels.ndim - 2)].flags.c_contiguous)


def _whole_rows(pixels: NDArray[Any]) -> NDArray[np.void]:
    """A view in which each row is one element."""
    rows = pixels.reshape(*pixels.shape[:-2], -1)
    return rows.view(f"V{rows.shape[-1] * rows.itemsize}")[..., 0]
