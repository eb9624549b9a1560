"""NV12 to an INT8 letterbox. Each peer has its padding filled in beforehand."""

from collections.abc import Callable
from functools import partial

import cv2
import kornia_rs
import numpy as np
from numpy.typing import NDArray

from bench.jobs import HostJob
from bench.peers import Recipes
from bench.peers.preproc import fused, resizers
from bench.scenes import Pixels

_TO_INT8 = np.arange(256, dtype=np.uint8) ^ np.uint8(0x80)


class Canvas:
    def __init__(self, job: HostJob) -> None:
        _, top, width, height = job.op.destination
        self.codes = np.full(job.outputs[0].shape, int(job.op.padding[0]) - 128, np.int8)
        self.area, self.size = self.codes.view(np.uint8)[top : top + height], (width, height)

    def by_xor(self, rgb: Pixels) -> NDArray[np.int8]:
        np.bitwise_xor(rgb, 0x80, out=self.area)
        return self.codes

    def by_table(self, rgb: Pixels) -> NDArray[np.int8]:
        cv2.LUT(rgb, _TO_INT8, self.area)
        return self.codes

    def recipes(self, found: resizers.Resizers) -> Recipes:
        def recipe(store: Callable[[Pixels], object], resize: resizers.Resize) -> object:
            return store(resize())

        return {
            f"{library} + {name}": partial(recipe, store, resize)
            for library, (resize,) in found.items()
            for name, store in (("xor", self.by_xor), ("table", self.by_table))
        }


def planes_first(job: HostJob) -> Recipes:
    (y, uv), canvas = job.arrays, Canvas(job)
    return canvas.recipes(resizers.planes_first(y, uv, resizers.whole(y), canvas.area, "bilinear"))


def colour_first(job: HostJob) -> Recipes:
    """cykooz.resizer would have to copy each RGB frame into its own memory, so it is left out."""
    (y, uv), canvas = job.arrays, Canvas(job)
    (height, width, _), frame = y.shape, np.concatenate([y, uv], axis=None)
    rgb, box = np.empty((height, width, 3), np.uint8), resizers.whole(y)
    with_ncnn = fused.finished(
        fused.ncnn_planes(job.op, rgb, canvas.size), [box], canvas.area.view(np.int8)[None]
    )

    def opencv() -> Pixels:
        cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2RGB_NV12, rgb)
        cv2.resize(rgb, canvas.size, canvas.area)
        return canvas.area

    def kornia() -> Pixels:
        converted = kornia_rs.imgproc.rgb_from_nv12(frame, width, height)
        return np.asarray(kornia_rs.imgproc.resize(converted, canvas.size[::-1], "bilinear"))

    def ncnn() -> NDArray[np.int8]:
        cv2.cvtColorTwoPlane(y, uv, cv2.COLOR_YUV2RGB_NV12, rgb)
        with_ncnn()
        return canvas.codes

    found = resizers.edgefirst_nv12(y, uv, box, canvas.size)
    found |= {"OpenCV": [opencv], "kornia-rs": [kornia]}
    return {**canvas.recipes(found), "ncnn, after OpenCV's colour": ncnn}
