"""Puts a frame, a photo, an array or a tensor into the one form that preprocessing works on."""

from fractions import Fraction
from typing import Any, NamedTuple

from evkernels.operands.images import require_pixels
from evkernels.ops.preproc.descriptor import MAX_SIDE, require_representable
from evkernels.ops.preproc.planes import PLANES
from evkernels.values import coercer
from evrun.client.buffers import DeviceTensor
from evrun.client.ports import Input
from evrun.client.tensor import as_host_data, spec_of
from evrun.errors import InvalidRequest
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.images.files import Photo
from evrun.ops import ColorMatrix, InputFormat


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


def image_input(image: Any) -> ImageInput:
    if isinstance(image, Frame):
        if max(image.size) > MAX_SIDE:
            _require_planes(image)
        return ImageInput(
            image.planes, image.format, image.color_matrix, image.size, (), image.pixel_aspect
        )
    if isinstance(image, Photo):
        pixels = image_input(image.pixels)
        return pixels._replace(size=image.size, reduction=image.reduction, origin=image.origin)
    data = image if isinstance(image, DeviceTensor) else as_host_data(image, "image")
    spec = data.spec if isinstance(data, DeviceTensor) else spec_of(data, "image")
    is_gray = len(spec.shape) == 2 or spec.shape[-1:] == (1,)
    input_format = InputFormat.GRAY if is_gray else InputFormat.RGB
    require_pixels(spec, "image", f"{input_format} pixels", 1 if is_gray else 3)
    *batch, height, width, _ = spec.shape
    if isinstance(data, DeviceTensor):  # the host cannot reach its pixels
        require_representable((width, height), "image")
    return ImageInput((data,), input_format, ColorMatrix.BT601_FULL, (width, height), tuple(batch))


def _require_planes(frame: Frame) -> None:
    """Checks an oversize frame, which Preproc will not see."""
    (width, height), name = frame.size, coercer(InputFormat)(frame.format, "image.format")
    shapes = [
        (height / p.height_divisor, width / p.width_divisor, p.channels) for p in PLANES[name]
    ]
    if [p.shape for p in frame.planes] != shapes or any(p.dtype != "u1" for p in frame.planes):
        given = ", ".join(f"{plane.dtype} {list(plane.shape)}" for plane in frame.planes)
        raise InvalidRequest(
            "image.planes", f"must be the uint8 planes of {width}x{height} {name}, got {given}"
        )
