"""Puts a frame, a photo, an array or a tensor into the one form that preprocessing works on."""

import os
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from evkernels.errors import shown
from evkernels.operands.images import require_pixels
from evkernels.ops.preproc.descriptor import MAX_SIDE, require_representable
from evkernels.ops.preproc.planes import PLANES, is_yuv
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import DeviceTensor
from evrun.client.ports import Input
from evrun.client.tensor import Tensor, as_host_data, spec_of
from evrun.errors import InvalidRequest
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.images.files import Photo
from evrun.media.images.raster import Pixels
from evrun.ops import ColorMatrix, InputFormat

_TENSORS = (np.ndarray, Tensor, DeviceTensor)
_BAND_ROWS = 256


class ImageInput(NamedTuple):
    planes: tuple[Input, ...]
    format: InputFormat
    color_matrix: ColorMatrix
    size: Size
    batch: tuple[int, ...] = ()
    pixel_aspect: Fraction = Fraction(1)
    reduction: int = 1  # this and `origin` are those of a `Photo`
    origin: tuple[float, float] = (0, 0)

    @property
    def is_oversize(self) -> bool:
        return max(self.size) > MAX_SIDE

    @property
    def is_on_device(self) -> bool:
        """If so, the host cannot reach its pixels."""
        return any(isinstance(plane, DeviceTensor) for plane in self.planes)


def image_input(image: Any) -> ImageInput:
    if isinstance(image, Frame):
        height, width, _ = _spec(image.planes[0], "image.planes[0]").shape
        size, aspect = (width, height), image.pixel_aspect
        if max(size) > MAX_SIDE:  # which Preproc will not see
            return _checked(image.planes, "image.planes", image.format, image.color_matrix, aspect)
        return ImageInput(image.planes, image.format, image.color_matrix, size, (), aspect)
    if isinstance(image, Photo):
        pixels = image_input(image.pixels)
        return pixels._replace(size=image.size, reduction=image.reduction, origin=image.origin)
    if isinstance(image, list | tuple) and image and isinstance(image[0], _TENSORS):
        raise InvalidRequest("input_format", "is needed for a list of planes, got none")
    data = _as_input(image, "image")
    spec = _spec(data, "image")
    is_gray = len(spec.shape) == 2 or spec.shape[-1:] == (1,)
    input_format = InputFormat.GRAY if is_gray else InputFormat.RGB
    require_pixels(spec, "image", f"{input_format} pixels", 1 if is_gray else 3)
    *batch, height, width, _ = spec.shape
    if isinstance(data, DeviceTensor):
        require_representable((width, height), "image")
    return ImageInput((data,), input_format, ColorMatrix.BT601_FULL, (width, height), tuple(batch))


def planes_input(
    image: Any, input_format: Any, color_matrix: Any, pixel_aspect: Fraction
) -> ImageInput:
    """For pixels that the caller describes: one plane, or a list of them."""
    if isinstance(image, Frame | str | os.PathLike):
        raise InvalidRequest(
            "image",
            "must be planes, since input_format, color_matrix or pixel_aspect is given; got "
            f"{shown(image)}, which has its own",
        )
    if input_format is None:
        input_format = image_input(image).format
    input_format = coercer(InputFormat)(input_format, "input_format")
    matrix = coercer(ColorMatrix)(color_matrix or usual_matrix(input_format), "color_matrix")
    planes = image if isinstance(image, list | tuple) else (image,)
    return _checked(planes, "image", input_format, matrix, pixel_aspect)


def luma_of(image: ImageInput) -> Pixels:
    """Its first plane, unless that is in colour. It is then BT.601's luma, which takes time."""
    if (pixels := np.asarray(image.planes[0])).shape[-1] != 3:
        return pixels
    rgb = pixels[..., ::-1] if image.format == InputFormat.BGR else pixels
    # In bands of rows, because Pillow copies what it is given.
    bands = (Image.fromarray(rgb[top : top + _BAND_ROWS]) for top in range(0, len(rgb), _BAND_ROWS))
    return np.concatenate([band.convert("L") for band in bands])[..., None]


def usual_matrix(input_format: InputFormat) -> ColorMatrix:
    return ColorMatrix.BT601_LIMITED if is_yuv(input_format) else ColorMatrix.BT601_FULL


def _checked(
    given: Sequence[Any],
    field: str,
    input_format: InputFormat,
    color_matrix: ColorMatrix,
    pixel_aspect: Fraction,
) -> ImageInput:
    name = coercer(InputFormat)(input_format, "image.format")
    planes = tuple(_as_input(plane, f"{field}[{at}]") for at, plane in enumerate(given))
    specs = [_spec(plane, f"{field}[{at}]") for at, plane in enumerate(planes)]
    if not specs or len(specs[0].shape) < 3:
        got = specs[0] if specs else "none"
        raise InvalidRequest(field, f"must be {name}'s planes, each [..., H, W, C], got {got}")
    *batch, height, width, _ = specs[0].shape
    shapes = [
        (*batch, height / p.height_divisor, width / p.width_divisor, p.channels)
        for p in PLANES[name]
    ]
    if [spec.shape for spec in specs] != shapes or any(spec.dtype != "uint8" for spec in specs):
        got = ", ".join(map(str, specs))
        raise InvalidRequest(
            field, f"must be the uint8 planes of {width}x{height} {name}, got {got}"
        )
    image = ImageInput(planes, name, color_matrix, (width, height), tuple(batch), pixel_aspect)
    if image.is_on_device:
        require_representable(image.size, field)
    return image


def _as_input(plane: Any, field: str) -> Input:
    return plane if isinstance(plane, DeviceTensor) else as_host_data(plane, field)


def _spec(plane: Input, field: str) -> TensorSpec:
    return plane.spec if isinstance(plane, DeviceTensor) else spec_of(plane, field)
