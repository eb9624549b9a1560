"""Decodes JPEG, PNG and WebP. Only the format's own decoders see the bytes."""

import io
from collections.abc import Callable

import numpy as np

from evrun.media.geometry import Size
from evrun.media.images import headers, pillow_formats
from evrun.media.images.raster import MAX_PIXELS, Raster, too_large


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
    raster = pillow_formats.load(image)._replace(size=size, reduction=reduction)
    if header:
        header.check_end(data, np.array(image.getpixel((-1, -1)), np.uint8).tobytes())
    return raster


def _png(data: bytes, admit: Callable[[Size], None]) -> Raster:
    header = headers.png(data)
    admit(header.size)  # Pillow may fill an animation's background as it opens it
    header.check_length(data)
    image = pillow_formats.open_as(io.BytesIO(data), "PNG")
    try:
        raster = pillow_formats.load(image)
    except OSError:
        header.check_rows(data)  # it may know the cause
        raise
    header.check_end(data, image)
    return raster


def _webp(data: bytes, admit: Callable[[Size], None]) -> Raster:
    size = headers.webp_size(data)
    admit(size)  # Pillow allocates the canvas as it opens the file
    try:
        return pillow_formats.load(pillow_formats.open_as(io.BytesIO(data), "WEBP"))
    except (OSError, EOFError):  # Pillow does not pass on libwebp's reason
        raise headers.too_few_pixels(size) from None
