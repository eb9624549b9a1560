"""The ways to store a resized uint8 image as a job's output, in preallocated arrays."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from bench.jobs import HostJob
from bench.scenes import Pixels
from evrun import TensorSpec
from reference import Array
from reference.preproc import results

Store = Callable[[Pixels], Array]


def stores(job: HostJob) -> dict[str, Store]:
    """For one image of the output. Each name follows that of the library that resizes."""
    shape = job.outputs[0].shape[-3:]
    if job.outputs[0].dtype == "uint8":
        return {"": lambda small: small}
    if job.outputs[0].dtype == "float32":
        return {" + split and scale": _to_planes(job, shape)}
    return _swapped_and_looked_up(job, shape)


def _to_planes(job: HostJob, shape: tuple[int, ...]) -> Store:
    levels, out = list(np.empty((3, *shape[:2]), np.uint8)), np.empty((3, *shape[:2]), np.float32)
    channels = list(zip(levels, job.op.offset, job.op.multiplier, out, strict=True))
    result = out.transpose(1, 2, 0)

    def store(small: Pixels) -> Array:
        cv2.split(small, levels)
        for plane, offset, multiplier, floats in channels:
            # Python has no convertTo, and this is the nearest thing to it.
            cv2.addWeighted(plane, multiplier, plane, 0, -offset * multiplier, floats, cv2.CV_32F)
        return result

    return store


def _swapped_and_looked_up(job: HostJob, shape: tuple[int, ...]) -> dict[str, Store]:
    """From BGR."""
    out, rgb = np.empty(shape, job.outputs[0].dtype.numpy), _scratch(shape)
    bits = out.view(f"u{out.itemsize}")  # OpenCV need not know bfloat16
    table = _table(job.op, job.outputs[0].dtype).view(bits.dtype)
    reversed_table = np.ascontiguousarray(table[..., ::-1])

    def swap_first(small: Pixels) -> Array:
        cv2.LUT(cv2.cvtColor(small, cv2.COLOR_BGR2RGB, rgb), table, bits)
        return out

    def swap_last(small: Pixels) -> Array:
        cv2.cvtColor(cv2.LUT(small, reversed_table, bits), cv2.COLOR_BGR2RGB, bits)
        return out

    return {" + table": swap_first, " + table, swap last": swap_last}


@functools.cache
def _scratch(shape: tuple[int, ...]) -> Pixels:
    """All the crops of a job share it, so that it stays in the cache."""
    return np.empty(shape, np.uint8)


def _table(op: Any, dtype: Any) -> Array:
    """The output for each level of R, G and B, as cv2.LUT takes it."""
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, axis=2)
    unscaled = {"interpolation": "identity", "destination": (0, 0, 256, 1), "source_rois": None}
    spec = TensorSpec(ramp.shape, dtype)
    (stored,) = results(replace(op, **unscaled), [ramp], [spec])
    return stored.view(spec.dtype.numpy).reshape(ramp.shape).copy()
