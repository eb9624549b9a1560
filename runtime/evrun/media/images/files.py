"""Reads image files, or says why one cannot be read."""

import contextlib
import io
import os
import re
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.errors import shown
from evrun.errors import InvalidRequest
from evrun.media.images import pillow_formats
from evrun.media.images.raster import Raster, Unreadable, unsupported
from evrun.media.preprocessing.placement import Size

Pixels = NDArray[np.uint8]

_TIFF_HEADERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BEYOND_THE_DECODER = re.compile("support|not implemented|too large|limit", re.I)
_BAND_PIXELS = 1 << 20  # so that no conversion copies the whole picture


class Photo(NamedTuple):
    """An image file's picture, upright. Its point p is at `origin + p / reduction` in `pixels`."""

    pixels: Pixels
    size: Size
    has_color: bool
    reduction: int
    origin: tuple[float, float]


class _Turn(NamedTuple):
    """What makes an EXIF orientation upright: swapping the axes, and then reversing them."""

    transposes: bool
    flips_x: bool
    flips_y: bool

    @classmethod
    def of(cls, orientation: object) -> "_Turn":
        flips = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        return cls(orientation in (5, 6, 7, 8), *flips)

    def upright(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposes else size

    def as_stored(self, upright: Pixels) -> Pixels:
        view = upright[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]
        return view.swapaxes(0, 1) if self.transposes else view


def load_image(path: str | os.PathLike[str]) -> Pixels:
    """The file's first picture, at full size, as an upright uint8 RGB [H, W, 3] array.

    Transparent pixels are laid over white, and deeper samples are scaled to 8 bits.
    A file that cannot be read raises `InvalidRequest`.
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
    with _open(name) as file:
        try:
            return _assemble(_decode(file, most_reduction), mode)
        except (MemoryError, ImportError, InvalidRequest):
            raise
        except Exception as error:  # decoders report damage with many types
            raise _refusal(name, _why_undecodable(error)) from None


def _open(name: str) -> io.BufferedReader:
    with contextlib.ExitStack() as on_failure:
        try:
            file = on_failure.enter_context(open(name, "rb"))
            is_empty = not file.peek(1)
        except FileNotFoundError:
            raise _refusal(name, "does not exist; check the path") from None
        except IsADirectoryError:
            raise _refusal(name, "is a folder; name an image file in it") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            problem = f"cannot be read ({cause}); check the path and its permissions"
            raise _refusal(name, problem) from None
        if is_empty:
            raise _refusal(name, "is empty; copy or export it again")
        on_failure.pop_all()
        return file


def _decode(file: IO[bytes], most_reduction: Callable[[Size], int]) -> Raster:
    if not file.seekable():
        file = io.BytesIO(file.read())
    is_tiff = file.read(4) in _TIFF_HEADERS
    file.seek(0)
    if is_tiff:
        from evrun.media.images import tiff  # its libraries are slow to import

        return tiff.decode(file)
    return pillow_formats.decode(
        file, lambda size, orientation: most_reduction(_Turn.of(orientation).upright(size))
    )


def _assemble(raster: Raster, mode: str | None) -> Photo:
    turn, reduction = _Turn.of(raster.orientation), raster.reduction
    size = turn.upright(raster.size)
    width, height = (-(-side // reduction) for side in size)
    band_mode = mode or raster.rows(0, 1).mode
    pixels = np.empty((height, width, len(band_mode)), np.uint8)
    # NumPy moves whole pixels much faster than it moves their bytes.
    whole_pixels = f"V{len(band_mode)}"
    stored = turn.as_stored(pixels.view(whole_pixels))[..., 0]
    step, has_color = max(1, _BAND_PIXELS // stored.shape[1]), False
    for top in range(0, len(stored), step):
        band = raster.rows(top, min(top + step, len(stored)))
        has_color = has_color or (band.mode == "RGB" and _has_color(np.asarray(band)))
        values = (band if band.mode == band_mode else band.convert(band_mode)).tobytes()
        stored[top : top + step] = np.frombuffer(values, whole_pixels).reshape(band.height, -1)
    if not (mode or has_color):
        pixels = np.ascontiguousarray(pixels[..., :1])
    # A reduced picture's last row and column may be partial, and a flip makes them the first.
    x = width - size[0] / reduction if turn.flips_x else 0
    y = height - size[1] / reduction if turn.flips_y else 0
    return Photo(pixels, size, has_color, reduction, (x, y))


def _has_color(rgb: Pixels) -> bool:
    return not all(np.array_equal(rgb[..., 0], rgb[..., other]) for other in (1, 2))


def _why_undecodable(error: Exception) -> str:
    detail = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, Unreadable):
        return detail
    # Decoders have no type of their own for a sound file that is beyond them.
    if isinstance(error, NotImplementedError) or _BEYOND_THE_DECODER.search(detail):
        return str(unsupported(detail))
    return f"is truncated or damaged ({detail}); copy or export it again"


def _refusal(name: str, problem: str) -> InvalidRequest:
    return InvalidRequest("path", f"{name!r} {problem}")
