"""Decodes JPEG, PNG and WebP. Only the format's own decoders see the bytes.

Pillow reads the metadata. Common pictures are then decoded straight into an array, without the GIL,
to the pixels that Pillow gives. Pillow decodes the rest, and judges any JPEG or PNG that fails.
"""

import contextlib
import functools
import io
from collections.abc import Callable

import imagecodecs
import numpy as np
from PIL import Image

from evrun.media.geometry import Size
from evrun.media.images import arrays, headers, pillow_formats
from evrun.media.images.raster import MAX_PIXELS, Pixels, Raster, to_gray_or_rgb, too_large


def decode(
    data: bytes, admit: Callable[[Size], None], most_reduction: Callable[[Size], int]
) -> Raster:
    """`admit` gets the size that the header declares, before any memory is taken for pixels."""

    def check(size: Size) -> None:
        if (pixels := size[0] * size[1]) > MAX_PIXELS:
            raise too_large(pixels)
        admit(size)

    match headers.format_of(data):
        case "JPEG":
            return _jpeg(data, check, most_reduction)
        case "PNG":
            return _png(data, check)
        case _:
            return _webp(data, check)


def _jpeg(
    data: bytes, admit: Callable[[Size], None], most_reduction: Callable[[Size], int]
) -> Raster:
    image = pillow_formats.open_as(io.BytesIO(data), "JPEG")
    size, orientation = image.size, pillow_formats.orientation_of(image)
    admit(size)
    # The decoder takes the zeros that an interrupted download leaves for pixels.
    if data.endswith(bytes(16)) and headers.END_OF_JPEG not in data:
        raise OSError("it ends in zeros")
    if header := headers.jpeg(data):
        header.check_length(data)
    most, reduction = most_reduction(orientation.upright_size(size)), 1
    least = (max(1, size[0] // most), max(1, size[1] // most)) if most > 1 else None
    if least and (drafted := image.draft(None, least)):
        _, (_, _, reduced_width, _) = drafted
        reduction = round(size[0] / reduced_width)
    raster = None
    # imagecodecs would make up the end of a file that has none.
    if header and image.mode in ("L", "RGB") and header.has_end(data):
        with contextlib.suppress(RuntimeError, ValueError):
            raster = _raster(image, pixels := _jpeg_pixels(data, image, reduction))
            last_pixel = pixels[-1, -1, :3]
    if raster is None:
        raster = pillow_formats.load(image)
        last_pixel = np.array(image.getpixel((-1, -1)), np.uint8)
    if header:
        header.check_end(data, last_pixel.tobytes())
    return raster._replace(size=size, reduction=reduction)


def _jpeg_pixels(data: bytes, image: Image.Image, reduction: int) -> Pixels:
    if reduction == 1:
        return _decoded(imagecodecs.jpeg8_decode, data, image)
    # Only Pillow's decoder can reduce, so it is given an image that lies in the array.
    mode = "L" if image.mode == "L" else "RGBX"
    pixels = arrays.empty(image.size, len(mode))
    canvas = Image.frombuffer(mode, image.size, pixels, "raw", mode, 0, 1)
    canvas.frombytes(data, "jpeg", image.mode, "", reduction, 0)
    if not canvas.readonly:
        raise RuntimeError("Pillow decoded into a copy")
    return pixels


def _png(data: bytes, admit: Callable[[Size], None]) -> Raster:
    header = headers.png(data)
    admit(header.size)  # Pillow may fill an animation's background as it opens it
    header.check_length(data)
    image = pillow_formats.open_as(file := io.BytesIO(data), "PNG")
    if header.is_plain(data):
        with contextlib.suppress(RuntimeError, ValueError):
            return _raster(image, _decoded(imagecodecs.spng_decode, data, image))
    try:
        raster = pillow_formats.load(image)
    except OSError:
        header.check_rows(data)  # it may know the cause
        raise
    header.check_end(data, image)
    file.close()  # or the image would keep the data while it is converted
    return raster


def _webp(data: bytes, admit: Callable[[Size], None]) -> Raster:
    size = headers.webp_size(data)
    admit(size)  # Pillow allocates the canvas as it opens the file
    try:
        image = pillow_formats.open_as(io.BytesIO(data), "WEBP")
        if headers.is_animated_webp(data):
            return pillow_formats.load(image)
        # Pillow would clear the whole canvas before it found that the data are too few.
        decoder = functools.partial(imagecodecs.webp_decode, hasalpha=image.mode == "RGBA")
        return _raster(image, _decoded(decoder, data, image))
    except (OSError, EOFError, RuntimeError, ValueError):  # libwebp's reason is not passed on
        raise headers.too_few_pixels(size) from None


def _decoded(decoder: Callable[..., object], data: bytes, image: Image.Image) -> Pixels:
    """A decoder that finds another size in the header refuses the array."""
    pixels = arrays.empty(image.size, len(image.mode))
    decoder(data, out=pixels[..., 0] if image.mode == "L" else pixels)
    return pixels


def _raster(image: Image.Image, pixels: Pixels) -> Raster:
    mode, width = image.mode, image.width
    layout = "RGBX" if pixels.shape[-1] > len(mode) else mode

    def rows(top: int, bottom: int) -> Image.Image:
        band = Image.frombytes(mode, (width, bottom - top), pixels[top:bottom], "raw", layout)
        return to_gray_or_rgb(band)

    orientation = pillow_formats.orientation_of(image)
    return Raster(image.size, orientation, rows, pixels=None if mode == "RGBA" else pixels)
