"""Opens and decodes images through Pillow, which is given every format but TIFF."""

import contextlib
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator
from typing import IO

from PIL import ExifTags, Image, UnidentifiedImageError

from evrun.media.images import raster
from evrun.media.images.raster import MAX_PIXELS, Orientation, Raster, Unreadable, too_large

# Pillow runs PostScript in Ghostscript, misreads some TIFFs, and can only identify the rest.
_LEFT_OUT = ("EPS", "TIFF", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
# HEIC and AVIF share a container, and its "brand" tells them apart.
_HEIF_HEADER = re.compile(rb"....ftyp(he[iv].|mif[12]|msf1|avi[fs])", re.DOTALL)

# Warning filters and Pillow's limit belong to the process: two threads would restore each other's.
_process_settings = threading.Lock()


def decode(file: IO[bytes]) -> Raster:
    image = _open(file)
    if (pixels := image.width * image.height) > MAX_PIXELS:
        raise too_large(pixels)
    return load(image)


def load(image: Image.Image) -> Raster:
    image.load()
    orientation = orientation_of(image)
    if (image.format, image.mode) == ("PPM", "I"):  # 16 bits, in Pillow's signed mode
        image = image.convert("I;16")

    def rows(top: int, bottom: int) -> Image.Image:
        return raster.to_gray_or_rgb(image.crop((0, top, image.width, bottom)))

    return Raster(image.size, orientation, rows)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hides Pillow's warnings. It holds a lock, so use it for headers and not for pixels."""
    with _process_settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif")
        yield


@_quietly()
def open_as(file: IO[bytes], image_format: str) -> Image.Image:
    try:
        return Image.open(file, formats=[image_format])
    except Image.DecompressionBombError:
        return _open_huge(file, [image_format])
    except UnidentifiedImageError:
        raise OSError("it lacks a whole header") from None


@_quietly()
def _open(file: IO[bytes]) -> Image.Image:
    Image.init()
    if heif := _HEIF_HEADER.match(file.read(12)):
        _require_whole_boxes(file)
    formats = [name for name in Image.ID if name not in _LEFT_OUT]
    try:
        return Image.open(file, formats=formats)
    except Image.DecompressionBombError:
        return _open_huge(file, formats)
    except UnidentifiedImageError:
        if heif and not heif[1].startswith(b"avi"):
            return _open_heif(file)
        if heif:  # libavif has the same limit, and Pillow does not pass on its reason
            raise Unreadable(
                f"is an AVIF image with a faulty header, or over {MAX_PIXELS:,} pixels; "
                "export it again, or reduce it"
            ) from None
        raise Unreadable(
            "is not an image of a kind that evrun reads, or lacks a whole header; "
            "convert it to PNG or JPEG"
        ) from None


def _open_huge(file: IO[bytes], formats: list[str]) -> Image.Image:
    """Pillow's limit is below a 200-megapixel phone's. It refuses at twice its setting."""
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
    try:
        return Image.open(file, formats=formats)
    except Image.DecompressionBombError as error:
        raise too_large(int(re.findall(r"\d+", str(error))[0])) from None
    finally:
        Image.MAX_IMAGE_PIXELS = usual


def _open_heif(file: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise Unreadable(
            "is a HEIC image, which needs the heic extra; "
            "pip install 'evrun[heic]', or convert it to JPEG"
        ) from None
    file.seek(0)
    return HeifImageFile(file)  # type: ignore[no-untyped-call]


def _require_whole_boxes(file: IO[bytes]) -> None:
    """libheif gives a blank for each tile that lies past the end of the file."""
    start, end = 0, file.seek(0, os.SEEK_END)
    while start + 16 <= end:
        file.seek(start)
        size, kind, long_size = struct.unpack(">I4sQ", file.read(16))
        size = long_size if size == 1 else size
        if kind in (b"meta", b"mdat") and start + size > end:
            raise OSError(f"its last {start + size - end:,} bytes are missing")
        start += size if size >= 8 else end


@_quietly()
def orientation_of(image: Image.Image) -> Orientation:
    """It goes by the metadata that have been read so far."""
    try:
        # A PNG's own method would decode the pixels, to see what follows them.
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
        return Orientation.from_exif(exif.get(ExifTags.Base.Orientation))
    except Exception:  # like a viewer, show the picture even if its metadata is damaged
        return Orientation()
