"""Reads image files, or says why one cannot be read."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from evkernels.errors import shown
from evrun.errors import Error, InvalidRequest
from evrun.media.geometry import Size
from evrun.media.images import arrays, headers, photographs, pillow_formats
from evrun.media.images.raster import Pixels, Raster, Unreadable, unsupported, whole_pixels

_TIFF_HEADERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LACKS_FEATURE = re.compile("support|not implemented|too large|limit", re.I)
_EMPTY = "is empty; copy or export it again"
_BAND_PIXELS = 1 << 20  # so that no conversion copies the whole picture


class Photo(NamedTuple):
    """An image file's picture, upright. Its point p is at `origin + p / reduction` in `pixels`."""

    pixels: Pixels
    size: Size
    has_color: bool
    reduction: int
    origin: tuple[float, float]


def load_image(path: str | os.PathLike[str]) -> Pixels:
    """Reads the first picture of an image file, at full size.

    The picture is turned upright, transparent pixels are laid over white, and deeper samples are
    scaled to 8 bits.

    Args:
        path: A JPEG, PNG, WebP, AVIF or TIFF file, or most other kinds that Pillow reads. HEIC
            needs the `heic` extra.

    Returns:
        uint8 RGB pixels, `[H, W, 3]`.

    Raises:
        InvalidRequest: The file is missing, damaged, of an unknown kind, or over 16384² pixels.
    """
    return read_photo(path, mode="RGB").pixels


def read_photo(
    path: str | os.PathLike[str],
    *,
    mode: str | None = None,
    most_reduction: Callable[[Size], int] = lambda size: 1,
) -> Photo:
    """`mode` is "RGB", or "L" for BT.601's luma. Without one, it is "L" if that loses nothing.

    `most_reduction` gets the upright size, and says how far the decoder may divide it.
    """
    if not isinstance(path, str | os.PathLike):
        raise InvalidRequest("path", f"must be a str or a Path, got {shown(path)}")
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            if not file.peek(1):
                raise Unreadable(_EMPTY)
            with _explaining_errors():
                return _assemble(_decode(file, most_reduction), mode)
    except Unreadable as error:
        problem = str(error)
    except FileNotFoundError:
        problem = "does not exist; check the path"
    except IsADirectoryError:
        problem = "is a folder; name an image file in it"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        problem = f"cannot be read ({cause}); check the path and its permissions"
    raise InvalidRequest("path", f"{name!r} {problem}")


def is_sendable(start: bytes) -> bool:
    """Whether a file's first 16 bytes are those of a JPEG, PNG or WebP."""
    return headers.format_of(start) is not None


def read_encoded(
    data: bytes,
    *,
    admit: Callable[[Size], None],
    most_reduction: Callable[[Size], int] = lambda size: 1,
) -> Photo:
    """What `read_photo` gives for a file of these bytes, which must be a JPEG, PNG or WebP.

    `admit` gets the size that the header declares, before any turn, and before any memory is taken
    for pixels. It refuses the picture by raising an `Error`. One over 16384² pixels is refused
    without it.
    """
    try:
        if not data:
            raise Unreadable(_EMPTY)
        if not is_sendable(data):
            raise Unreadable("is not a JPEG, PNG or WebP; convert it to one of those")
        with _explaining_errors():
            return _assemble(photographs.decode(data, admit, most_reduction), None)
    except Unreadable as error:
        problem = str(error)
    raise InvalidRequest("image", problem)


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ImportError, Error, Unreadable):
        raise
    except Exception as error:  # decoders report damage with many types
        detail = " ".join(str(error).split()) or type(error).__name__
        # They have no exception type for a feature that they lack, so their words must tell.
        if isinstance(error, NotImplementedError) or _LACKS_FEATURE.search(detail):
            raise unsupported(detail) from None
        raise Unreadable(f"is truncated or damaged ({detail}); copy or export it again") from None


def _decode(file: IO[bytes], most_reduction: Callable[[Size], int]) -> Raster:
    if not file.seekable():
        file = io.BytesIO(file.read())
    start = file.read(16)
    file.seek(0)
    if is_sendable(start):
        return photographs.decode(file.read(), lambda size: None, most_reduction)
    if start.startswith(_TIFF_HEADERS):
        from evrun.media.images import tiff  # its libraries are slow to import

        return tiff.decode(file)
    return pillow_formats.decode(file)


def _assemble(raster: Raster, mode: str | None) -> Photo:
    orientation, reduction, stored = raster.orientation, raster.reduction, raster.pixels
    size = orientation.upright_size(raster.size)
    width, height = (-(-side // reduction) for side in size)
    if stored is not None and mode in (None, "L" if stored.shape[-1] == 1 else "RGB"):
        has_color = arrays.has_color(stored)
        pixels = arrays.upright(stored, orientation, 3 if has_color or mode == "RGB" else 1)
    else:
        pixels, has_color = _convert(raster, (width, height), mode)
    # A reduced picture's last row and column may be partial, and a flip makes them the first.
    x = width - size[0] / reduction if orientation.flips_x else 0
    y = height - size[1] / reduction if orientation.flips_y else 0
    return Photo(pixels, size, has_color, reduction, (x, y))


def _convert(raster: Raster, size: Size, mode: str | None) -> tuple[Pixels, bool]:
    """Copies the picture, band by band, into an upright array, and says whether it has colour."""
    orientation, (width, height) = raster.orientation, size
    band_mode = mode or raster.rows(0, 1).mode
    pixels = np.empty((height, width, len(band_mode)), np.uint8)
    stored = orientation.flip(whole_pixels(pixels))
    stored = stored.T if orientation.transposes else stored
    step, has_color = max(1, _BAND_PIXELS // stored.shape[1]), False
    for top in range(0, len(stored), step):
        band = raster.rows(top, min(top + step, len(stored)))
        has_color = has_color or (band.mode == "RGB" and arrays.has_color(np.asarray(band)))
        values = (band if band.mode == band_mode else band.convert(band_mode)).tobytes()
        stored[top : top + step] = np.frombuffer(values, stored.dtype).reshape(band.height, -1)
    if not (mode or has_color):
        pixels = np.ascontiguousarray(pixels[..., :1])
    return pixels, has_color
