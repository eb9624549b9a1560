"""Preproc against OpenCV, and its antialiasing filters against Pillow.

Each peer normalises with a table or a cheaper trick, writes into preallocated arrays, and has its
letterbox padding filled in beforehand.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.jobs import LETTERBOX, HostJob
from bench.peers import Comparison, Recipes
from bench.scenes import Pixels
from evkernels.catalogue import Case
from evrun import TensorSpec
from reference import Array
from reference.preproc import results

_OPENCV_FILTERS = {
    "bilinear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST,
    "bicubic": cv2.INTER_CUBIC,
    "box_average": cv2.INTER_AREA,
}
_PILLOW_FILTERS = {
    "bilinear_antialias": Image.Resampling.BILINEAR,
    "bicubic_antialias": Image.Resampling.BICUBIC,
}
# The classifier's input: the image is resized to this width and height, and a square of it is kept.
_WIDTH, _HEIGHT, _LEFT, _TOP, _SIDE = 455, 256, 116, 16, 224


def comparisons(case: Case) -> list[Comparison]:
    op: Any = case.jobs[0].op
    if op.interpolation in _PILLOW_FILTERS:
        tolerance = 0.02 if op.input_format == "nv12" else 1e-4  # we convert colour after resizing
        return [Comparison(_pillow, required=3, goal=8, tolerance=tolerance)]
    if op.source_rois:
        return [Comparison(_opencv_crops, required=2, goal=4, tolerance=1)]
    if op.input_format == "bgr":
        required, goal = (2, 4) if op.interpolation == "bilinear" else (1, 2)
        tolerance = 0.2 if op.interpolation == "nearest" else 0.03  # OpenCV picks another pixel
        return [Comparison(_opencv_crops, required, goal, tolerance)]
    if case.title.endswith("tiles"):
        return [Comparison(_our_contiguous_output, required=0.8, goal=1)]
    planes, colour = (partial(opencv_letterbox, planes_first=first) for first in (True, False))
    required_and_goal = (2.5, 5) if case.name == LETTERBOX else (1.2, 3)
    return [
        Comparison(planes, *required_and_goal, tolerance=2, suffix=", planes first"),
        Comparison(colour, required=3, goal=8, tolerance=2, suffix=", colour first"),
    ]


def _our_contiguous_output(_: HostJob) -> dict[str, HostJob]:
    return {"our contiguous output": HostJob.named(LETTERBOX)}


class OpenCvLetterbox:
    def __init__(self, job: HostJob) -> None:
        _, top, width, height = job.op.destination
        self._canvas = np.full(job.outputs[0].shape, int(job.op.padding[0]) ^ 0x80, np.uint8)
        self._area = self._canvas[top : top + height]
        self._rgb = np.empty((*job.arrays[0].shape[:2], 3), np.uint8)
        self._small_y = np.empty((height, width), np.uint8)
        self._small_uv = np.empty((height // 2, width // 2, 2), np.uint8)
        self._table = np.arange(256, dtype=np.uint8) ^ np.uint8(0x80)

    def run(self, y: Pixels, uv: Pixels, planes_first: bool, by_table: bool) -> NDArray[np.int8]:
        area = self._area
        height, width, _ = area.shape
        if planes_first:
            cv2.resize(y, (width, height), self._small_y)
            cv2.resize(uv, (width // 2, height // 2), self._small_uv)
            cv2.cvtColorTwoPlane(self._small_y, self._small_uv, cv2.COLOR_YUV2RGB_NV12, area)
        else:
            cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2RGB_NV12, self._rgb)
            cv2.resize(self._rgb, (width, height), area)
        if by_table:
            cv2.LUT(area, self._table, area)
        else:
            np.bitwise_xor(area, 0x80, out=area)
        return self._canvas.view(np.int8)


def opencv_letterbox(job: HostJob, planes_first: bool) -> Recipes:
    run, (y, uv) = OpenCvLetterbox(job).run, job.arrays
    return {
        "OpenCV + table": lambda: run(y, uv, planes_first, by_table=True),
        "OpenCV + xor": lambda: run(y, uv, planes_first, by_table=False),
    }


def _table(job: HostJob) -> Array:
    """The output for each level of R, G and B, as cv2.LUT takes it."""
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, axis=2)
    unscaled = {"interpolation": "identity", "destination": (0, 0, 256, 1), "source_rois": None}
    spec = TensorSpec(ramp.shape, job.outputs[0].dtype)
    (stored,) = results(replace(job.op, **unscaled), [ramp], [spec])
    return stored.view(spec.dtype.numpy).reshape(ramp.shape).copy()


def _opencv_crops(job: HostJob) -> Recipes:
    """Resizes a BGR image or its ROIs, and stores them as normalised RGB."""
    (image,), rois = job.arrays, job.op.source_rois or ()
    crops = [image[r.y : r.y + r.height, r.x : r.x + r.width] for r in rois] or [image]
    table, interpolation = _table(job), _OPENCV_FILTERS[job.op.interpolation]
    _, _, width, height = job.op.destination
    size = width, height
    small = np.empty((height, width, 3), np.uint8)
    out = np.empty((len(crops), height, width, 3), table.dtype)
    bits = f"u{table.itemsize}"  # OpenCV need not know bfloat16
    table_bits, out_bits = table.view(bits), out.view(bits)
    reversed_table = np.ascontiguousarray(table_bits[..., ::-1])

    def recipe(swap_first: bool) -> Array:
        for crop, slot in zip(crops, out_bits, strict=True):
            cv2.resize(crop, size, small, interpolation=interpolation)
            if swap_first:
                cv2.LUT(cv2.cvtColor(small, cv2.COLOR_BGR2RGB, small), table_bits, slot)
            else:
                cv2.cvtColor(cv2.LUT(small, reversed_table, slot), cv2.COLOR_BGR2RGB, slot)
        return out

    return {
        "OpenCV + table": lambda: recipe(True),
        "OpenCV + table, swap last": lambda: recipe(False),
    }


class PillowClassifier:
    """It is handed an RGB image that is already in Pillow's own memory."""

    def __init__(self, image: Image.Image, op: Any) -> None:
        self._image, self._resample = image, _PILLOW_FILTERS[op.interpolation]
        self._offset = np.array(op.offset, np.float32)[:, None, None]
        self._multiplier = np.array(op.multiplier, np.float32)[:, None, None]
        self._out = np.empty((3, _SIDE, _SIDE), np.float32)
        self._threads = len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._threads)

    def resize_then_crop(self) -> NDArray[np.float32]:
        resized = self._image.resize((_WIDTH, _HEIGHT), self._resample)
        self._normalise(resized.crop((_LEFT, _TOP, _LEFT + _SIDE, _TOP + _SIDE)), self._out)
        return self._out.transpose(1, 2, 0)

    def resize_box(self) -> NDArray[np.float32]:
        """Only what is kept, in a band for each thread. Pillow lets go of the GIL as it resizes."""
        spread = self._pool.map if self._threads > 1 else map
        list(spread(self._band, range(self._threads)))
        return self._out.transpose(1, 2, 0)

    def _band(self, index: int) -> None:
        first, end = (_SIDE * n // self._threads for n in (index, index + 1))
        x, y = self._image.width / _WIDTH, self._image.height / _HEIGHT
        box = (_LEFT * x, (_TOP + first) * y, (_LEFT + _SIDE) * x, (_TOP + end) * y)
        band = self._image.resize((_SIDE, end - first), self._resample, box)
        self._normalise(band, self._out[:, first:end])

    def _normalise(self, image: Image.Image, out: NDArray[np.float32]) -> None:
        for plane, channel in zip(out, "RGB", strict=True):
            plane[:] = np.frombuffer(image.tobytes("raw", channel), np.uint8).reshape(plane.shape)
        out -= self._offset
        out *= self._multiplier


def _pillow(job: HostJob) -> Recipes:
    rgb = job.arrays[0]
    if job.op.input_format == "nv12":
        rgb = cv2.cvtColorTwoPlane(job.arrays[0], job.arrays[1], cv2.COLOR_YUV2RGB_NV12)
    pillow = PillowClassifier(Image.fromarray(rgb), job.op)
    return {
        "Pillow resize, crop + NumPy": pillow.resize_then_crop,
        "Pillow resize of a box + NumPy": pillow.resize_box,
    }
