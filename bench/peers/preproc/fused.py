"""The libraries that resize bilinearly and normalise by themselves, into planes of float32.

Where the job asks for another dtype, ncnn narrows the planes and OpenCV interleaves them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import kornia_rs
import ncnn
import numpy as np

from bench.jobs import HostJob
from bench.peers import Recipe, Recipes
from bench.peers.ncnn_casts import ncnn_cast
from bench.peers.preproc.resizers import Box, cropped
from bench.scenes import Pixels, Size
from reference import Array

_Planes = Callable[[Box], Callable[[], Any]]  # makes a recipe for the planes of a box


def recipes(job: HostJob, image: Pixels, boxes: Sequence[Box], size: Size) -> Recipes:
    kornia_order = -1 if job.op.input_format == "bgr" else 1  # it cannot swap channels
    out = np.empty((len(boxes), *size[::-1], 3), job.outputs[0].dtype.numpy)
    return {
        "cv2.dnn.blobFromImage": finished(_opencv_planes(job.op, image, size), boxes, out),
        "kornia-rs": finished(
            _kornia_planes(job.op, image, size, kornia_order), boxes, out, kornia_order
        ),
        "ncnn": finished(ncnn_planes(job.op, image, size), boxes, out),
    }


def finished(planes_of: _Planes, boxes: Sequence[Box], out: Array, order: int = 1) -> Recipe:
    """`out` has an image for each box. Float32 stays in its planes, as those jobs ask."""
    steps = list(map(planes_of, boxes))
    if out.dtype == np.float32:
        return lambda: [np.asarray(step())[::order].transpose(1, 2, 0) for step in steps]
    cast, bits = ncnn_cast(out.dtype), out.view(f"u{out.itemsize}")

    def recipe() -> Array:
        for step, slot in zip(steps, bits, strict=True):
            planes = step()
            cv2.merge(list(cast(ncnn.Mat(planes)).view(bits.dtype)[::order]), slot)
        return out

    return recipe


def _coefficients(op: Any) -> tuple[list[float], list[float]]:
    """The offsets and multipliers, with any quantization folded in."""
    offset, multiplier = np.array(op.offset), np.array(op.multiplier)
    if op.quantization:
        multiplier = multiplier * op.quantization.multiplier
        offset = offset - op.quantization.zero_point / multiplier
    return offset.tolist(), multiplier.tolist()


def ncnn_planes(op: Any, image: Pixels, size: Size) -> _Planes:
    (height, width, _), coefficients = image.shape, _coefficients(op)
    kinds = ncnn.Mat.PixelType
    kind = kinds.PIXEL_BGR2RGB if op.input_format == "bgr" else kinds.PIXEL_RGB

    def run(box: Box) -> Any:
        planes = ncnn.Mat.from_pixels_roi_resize(image, kind, width, height, *box, *size)
        planes.substract_mean_normalize(*coefficients)
        return planes

    return lambda box: lambda: run(box)


def _kornia_planes(op: Any, image: Pixels, size: Size, order: int) -> _Planes:
    offset, multiplier = (np.array(each)[::order] for each in _coefficients(op))
    mean_and_std = (offset / 255).tolist(), (1 / (255 * multiplier)).tolist()

    def for_box(box: Box) -> Recipe:
        crop = cropped(image, box)
        preprocess = kornia_rs.pipeline.Preprocessor(crop.shape[:2], size[::-1], *mean_and_std)
        return lambda: preprocess(np.ascontiguousarray(crop))

    return for_box


def _opencv_planes(op: Any, image: Pixels, size: Size) -> _Planes:
    settings, blob = cv2.dnn.Image2BlobParams(), np.empty((1, 3, *size[::-1]), np.float32)
    settings.mean, settings.scalefactor = _coefficients(op)
    settings.size, settings.swapRB = size, op.input_format == "bgr"

    def for_box(box: Box) -> Recipe:
        crop = cropped(image, box)
        return lambda: cv2.dnn.blobFromImageWithParams(crop, blob, settings)[0]

    return for_box
