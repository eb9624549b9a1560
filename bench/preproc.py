"""Preproc against OpenCV. Each peer normalises with a table or a cheaper trick, writes into
preallocated arrays, and has its letterbox padding filled in beforehand."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bench.comparison import Comparison, KernelJob, Recipe
from bench.photos import FULL_HD, Pixels, Size, nv12_photo, rgb_photo
from evrun import Tensor
from evrun.media import letterbox
from tests.support.images import IMAGENET, Case

_UNIT_INT8 = {"multiplier": (1 / 255,) * 3, "quantization": (255, -128)}
_IMAGENET_INT8 = {**IMAGENET, "quantization": (48, -14)}
_PADDING = 114


def _job(case: Case) -> KernelJob:
    return KernelJob(case.op, case.planes, case.output, case.expected())


def _table(dtype: str, coefficients: dict[str, Any]) -> NDArray[Any]:
    """The output for each level of R, G and B, as cv2.LUT takes it."""
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, axis=2)
    params = {"destination": (0, 0, 256, 1), **coefficients}
    case = Case([ramp], ramp.shape, dtype, "contiguous", params)
    return np.array(Tensor(case.output, case.expected()))


def letterbox_case(source: Size, side: int, layout: Any = "contiguous") -> Case:
    params = {
        "input_format": "nv12",
        "color_matrix": "bt601_limited",
        "destination": tuple(letterbox(source, (side, side))),
        "padding": (_PADDING,) * 3,
        **_UNIT_INT8,
    }
    return Case(nv12_photo(source), (side, side, 3), "int8", layout, params)


class OpenCvLetterbox:
    def __init__(self, case: Case) -> None:
        _, top, width, height = case.params["destination"]
        self._canvas = np.full(case.output_shape, _PADDING ^ 0x80, np.uint8)
        self._area = self._canvas[top : top + height]
        self._rgb = np.empty((*case.planes[0].shape[:2], 3), np.uint8)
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


def opencv_letterbox(case: Case, planes_first: bool) -> dict[str, Recipe]:
    run, (y, uv) = OpenCvLetterbox(case).run, case.planes
    return {
        "OpenCV + table": lambda: run(y, uv, planes_first, by_table=True),
        "OpenCV + xor": lambda: run(y, uv, planes_first, by_table=False),
    }


def _letterbox(source: Size, side: int, planes_first: bool) -> Comparison:
    case = letterbox_case(source, side)
    headline = (source, side) == (FULL_HD, 640)
    required, goal = (3, 8) if not planes_first else (2.5, 5) if headline else (1.2, 3)
    peers = opencv_letterbox(case, planes_first)
    return Comparison(ours=_job(case), peers=peers, tolerance=2, required=required, goal=goal)


def _opencv_crops(
    crops: list[Pixels], size: Size, table: NDArray[Any], interpolation: int
) -> dict[str, Recipe]:
    """Resizes BGR crops, and stores them as normalised RGB."""
    width, height = size
    small = np.empty((height, width, 3), np.uint8)
    out = np.empty((len(crops), height, width, 3), table.dtype)
    bits = f"u{table.itemsize}"  # OpenCV need not know bfloat16
    table_bits, out_bits = table.view(bits), out.view(bits)
    reversed_table = np.ascontiguousarray(table_bits[..., ::-1])

    def recipe(swap_first: bool) -> NDArray[Any]:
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


def _bgr_photo() -> Pixels:
    return np.ascontiguousarray(rgb_photo(FULL_HD)[..., ::-1])


def _classifier(interpolation: str, size: Size, required: float, goal: float) -> Comparison:
    flag = {
        "bilinear": cv2.INTER_LINEAR,
        "nearest": cv2.INTER_NEAREST,
        "bicubic": cv2.INTER_CUBIC,
        "box_average": cv2.INTER_AREA,
    }[interpolation]
    image = _bgr_photo()
    params = {"input_format": "bgr", "interpolation": interpolation, "destination": (0, 0, *size)}
    case = Case([image], (size[1], size[0], 3), "bfloat16", "contiguous", params | IMAGENET)
    peers = _opencv_crops([image], size, _table("bfloat16", IMAGENET), flag)
    tolerance = 0.2 if interpolation == "nearest" else 0.03  # OpenCV's nearest is another pixel
    return Comparison(
        ours=_job(case), peers=peers, tolerance=tolerance, required=required, goal=goal
    )


def _people() -> Comparison:
    """Boxes of the shapes that a person detector gives."""
    image, random = _bgr_photo(), np.random.default_rng(0)
    rois = []
    for height in random.integers(120, 600, 32).tolist():
        width = int(height * random.uniform(0.35, 0.6))
        x, y = int(random.integers(1920 - width)), int(random.integers(1080 - height))
        rois.append((0, x, y, width, height))
    params = {"input_format": "bgr", "destination": (0, 0, 128, 256), "source_rois": rois}
    case = Case([image], (32, 256, 128, 3), "int8", "contiguous", params | _IMAGENET_INT8)
    crops = [image[y : y + height, x : x + width] for _, x, y, width, height in rois]
    peers = _opencv_crops(crops, (128, 256), _table("int8", _IMAGENET_INT8), cv2.INTER_LINEAR)
    return Comparison(ours=_job(case), peers=peers, tolerance=1, required=2, goal=4)


def _tiled() -> Comparison:
    contiguous = letterbox_case(FULL_HD, 640)
    tiled = dataclasses.replace(contiguous, layout=((32, 32, 3), "compact"))
    peers = {"our contiguous output": _job(contiguous)}
    return Comparison(ours=_job(tiled), peers=peers, required=0.8, goal=1)


_FRAMES = [
    ("1080p", FULL_HD, 640),
    ("1080p", FULL_HD, 416),
    ("720p", (1280, 720), 640),
    ("4K", (3840, 2160), 640),
]

CASES: dict[str, Callable[[], Comparison]] = {
    **{
        f"NV12 {name} to {side}x{side} INT8, {order}": functools.partial(
            _letterbox, source, side, order == "planes first"
        )
        for order in ("planes first", "colour first")
        for name, source, side in _FRAMES
    },
    "BGR 1080p to 224x224 BF16": lambda: _classifier("bilinear", (224, 224), 2, 4),
    "BGR 1080p, 32 ROIs to 128x256 INT8": _people,
    # Not a whole ratio, at which these would have shortcuts.
    **{
        f"BGR 1080p to 416x234 BF16, {name}": functools.partial(_classifier, name, (416, 234), 1, 2)
        for name in ("nearest", "bicubic", "box_average")
    },
    "NV12 1080p to 640x640 INT8, 32x32 tiles": _tiled,
}
