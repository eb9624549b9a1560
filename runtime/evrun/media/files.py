"""Reads image files, or says why one cannot be read."""

import contextlib
import io
import os
import threading
import warnings
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from evkernels.errors import shown
from evrun.errors import InvalidRequest
from evrun.media.modes import UnknownRange, to_gray_or_rgb

Pixels = NDArray[np.uint8]

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Warning filters belong to the whole process: two threads would restore each other's.
_warning_filters = threading.Lock()


def load_image(path: str | os.PathLike[str]) -> Pixels:
    """The file's first frame as an upright uint8 RGB [H, W, 3] array.

    Transparent pixels are laid over white, and deeper samples are scaled to 8 bits.
    A file that cannot be read raises `InvalidRequest`.
    """
    pixels = load_gray_or_rgb(path)
    return pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels


def load_gray_or_rgb(path: str | os.PathLike[str]) -> Pixels:
    """As `load_image`, but [H, W, 1] when no pixel has any colour, however the file stores it."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidRequest("path", f"must be a str or a Path, got {shown(path)}")
    name = os.fspath(path)
    with _open(name) as file, _warning_filters, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            return _decode(file)
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders report damage with many types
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


def _decode(file: io.BufferedReader) -> Pixels:
    Image.init()
    # Pillow reads PostScript by running it in Ghostscript.
    formats = [name for name in Image.ID if name != "EPS"]
    with Image.open(file, formats=formats) as image:
        if image.format in ("JPEG", "MPO") and image.fp:
            _require_end_marker(image.fp)
        image.load()  # first: the TIFF decoder applies the orientation itself, and clears it
        plain, turn = to_gray_or_rgb(image), _turn_to_upright(image)
    values = np.array(plain if turn is None else plain.transpose(turn))
    if values.ndim == 2:
        return values[..., None]
    is_gray = all(np.array_equal(values[..., 0], values[..., other]) for other in (1, 2))
    return values[..., :1].copy() if is_gray else values


def _require_end_marker(file: IO[bytes]) -> None:
    """The decoder takes the zeros that an interrupted download leaves for pixels."""
    scans = file.read()
    if scans.endswith(bytes(16)) and b"\xff\xd9" not in scans:
        raise OSError("it ends in zeros")


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # as in a viewer, damaged metadata does not cost the picture
        return None


def _why_undecodable(error: Exception) -> str:
    detail = " ".join(str(error).split()) or type(error).__name__
    match error:
        case UnknownRange():
            return f"{detail}; rescale it, or save it with 8 or 16 bits"
        case Image.DecompressionBombError():
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            return f"declares more than {limit:,} pixels, too many to decode; reduce it first"
        case UnidentifiedImageError():
            return (
                "is not an image in a known format, or its header is damaged; "
                "convert it to PNG or JPEG"
            )
        case _:
            return f"is truncated or damaged ({detail}); copy or export it again"


def _refusal(name: str, problem: str) -> InvalidRequest:
    return InvalidRequest("path", f"{name!r} {problem}")
