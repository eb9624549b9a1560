"""Each library's way to resize a box of a uint8 image.

A library that works only in memory of its own is handed the image there, outside its time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import cykooz_resizer as cykooz
import edgefirst_hal as hal
import kornia_rs
import numpy as np

from bench.peers.edgefirst import empty_image, image_processor
from bench.scenes import Pixels, Size

Box = tuple[float, float, float, float]  # left, top, width and height
Resize = Callable[[], Pixels]
Resizers = dict[str, list[Resize]]  # by library, one for each box

_OPENCV_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "box_average": cv2.INTER_AREA,
}
_KORNIA_FILTERS = {  # it cannot antialias bilinear
    "nearest": ("nearest", False),
    "bilinear": ("bilinear", False),
    "bicubic": ("bicubic", False),
    "bicubic_antialias": ("bicubic", True),
}
_CYKOOZ_FILTERS = {
    "nearest": ("nearest", "box"),
    "bilinear": ("interpolation", "bilinear"),
    "bicubic": ("interpolation", "catmull_rom"),
    "box_average": ("convolution", "box"),
    "bilinear_antialias": ("convolution", "bilinear"),
    "bicubic_antialias": ("convolution", "catmull_rom"),
}


def whole(image: Pixels) -> Box:
    return 0, 0, image.shape[1], image.shape[0]


def cropped(image: Pixels, box: Box) -> Pixels:
    left, top, width, height = map(round, box)
    return image[top : top + height, left : left + width]


def resizers(image: Pixels, boxes: Sequence[Box], size: Size, interpolation: str) -> Resizers:
    """Of the libraries that have this filter for so many channels."""
    crops, shape = [cropped(image, box) for box in boxes], (*size[::-1], image.shape[2])
    found: Resizers = {}
    if interpolation in _OPENCV_FILTERS:
        small, flag = np.empty(shape, np.uint8), _OPENCV_FILTERS[interpolation]
        opencv: Any = cv2.resize
        found["OpenCV"] = [partial(opencv, crop, size, small, interpolation=flag) for crop in crops]
    found["cykooz.resizer"] = _cykooz(image, boxes, size, interpolation)
    if image.shape[2] == 3 and interpolation in _KORNIA_FILTERS:
        found["kornia-rs"] = [partial(_kornia, crop, size, interpolation) for crop in crops]
    if image.shape[2] == 3 and interpolation.startswith("bilinear"):
        found["edgefirst-hal"] = edgefirst(image, hal.PixelFormat.Rgb, whole(image), boxes, size)
    return found


def planes_first(y: Pixels, uv: Pixels, box: Box, out: Pixels, interpolation: str) -> Resizers:
    """Resizes the planes of NV12, and then has OpenCV convert their colour into `out`."""
    (height, width, _), (left, top, across, down) = out.shape, box
    half_box = left / 2, top / 2, across / 2, down / 2
    luma = resizers(y, [box], (width, height), interpolation)
    chroma = resizers(uv, [half_box], (width // 2, height // 2), interpolation)

    def convert(small_y: Resize, small_uv: Resize) -> Pixels:
        cv2.cvtColorTwoPlane(small_y(), small_uv(), cv2.COLOR_YUV2RGB_NV12, out)
        return out

    return {name: [partial(convert, *luma[name], *chroma[name])] for name in luma}


def edgefirst_nv12(y: Pixels, uv: Pixels, box: Box, size: Size) -> Resizers:
    frame = np.concatenate([y, uv], axis=None)
    return {"edgefirst-hal": edgefirst(frame, hal.PixelFormat.Nv12, whole(y), [box], size)}


def edgefirst(
    pixels: Pixels, pixel_format: hal.PixelFormat, frame: Box, boxes: Sequence[Box], size: Size
) -> list[Resize]:
    """Its only filter on a CPU is antialiased bilinear. It gives RGB."""
    processor, source = image_processor(), empty_image((int(frame[2]), int(frame[3])), pixel_format)
    source.from_numpy(pixels)
    source.colorimetry = hal.Colorimetry(
        encoding=hal.ColorEncoding.Bt601, range=hal.ColorRange.Limited
    )
    small = empty_image(size, hal.PixelFormat.Rgb)

    def resize(region: hal.Region | None) -> Pixels:
        processor.convert(source, small, source=region)
        with small.map() as mapped:
            rows = np.frombuffer(mapped.numpy(), np.uint8).reshape(size[1], -1)
        return rows[:, : 3 * size[0]].reshape(*size[::-1], 3)

    regions = (None if box == frame else hal.Region(*map(round, box)) for box in boxes)
    return [partial(resize, region) for region in regions]


def _kornia(crop: Pixels, size: Size, interpolation: str) -> Pixels:
    """On a CPU it takes no output, and no strides."""
    packed = np.ascontiguousarray(crop)
    return np.asarray(kornia_rs.imgproc.resize(packed, size[::-1], *_KORNIA_FILTERS[interpolation]))


def _cykooz(image: Pixels, boxes: Sequence[Box], size: Size, interpolation: str) -> list[Resize]:
    height, width, channels = image.shape
    pixel = cykooz.PixelType[("U8", "U8x2", "U8x3")[channels - 1]]
    source = cykooz.ImageData(width, height, pixel, image.tobytes())
    resizer, small = cykooz.Resizer(), cykooz.ImageData(*size, pixel)
    algorithm, kernel = _CYKOOZ_FILTERS[interpolation]

    def for_box(box: Box) -> Resize:
        options = cykooz.ResizeOptions(use_alpha=False, crop_box=cykooz.CropBox(*box))
        # Its ResizeAlg has no way to ask for "interpolation".
        options.rust_options = options.rust_options.set_resize_alg(
            cykooz.Algorithm[algorithm].value, cykooz.FilterType[kernel].value, 2
        )

        def resize() -> Pixels:
            resizer.resize(source, small, options)
            return np.frombuffer(small.get_buffer(), np.uint8).reshape(*size[::-1], channels)

        return resize

    return list(map(for_box, boxes))
