"""Gives a photograph as one frame, through `load_image`.

FFmpeg would open it too, but could give one tile, the thumbnail, or the picture on its side.
"""

import io
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence

from evrun.errors import InvalidRequest
from evrun.media.images.files import load_image
from evrun.media.images.raster import Pixels, to_gray_or_rgb
from evrun.media.video.decoding.decoder import NO_DECODING, open_container
from evrun.media.video.decoding.pictures import Picture
from evrun.media.video.decoding.recordings.packets import demux
from evrun.media.video.source import Source, refusal
from evrun.ops import ColorMatrix, InputFormat

# HEIF, AVIF and Canon's raw files share their container with MP4.
_STILL_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1", b"mif2", b"avif", b"crx ")
_ALWAYS_STILL = ("image2", "jpeg_mpf", "ico", "webp_anim")  # Pillow decodes the last
_MAY_MOVE = ("gif", "apng")
_LIST_OF_PICTURES = re.compile(rb"\xff\xe2..MPF\0", re.DOTALL)  # a JPEG's


def brand(path: str) -> bytes:
    """What a file of MP4's family calls itself. Empty for any other file."""
    with open(path, "rb") as file:
        return file.read(4) if file.read(8)[4:] == b"ftyp" else b""


def is_photograph(path: str) -> bool:
    if kind := brand(path):
        return kind in _STILL_BRANDS
    try:
        with open_container(f"file:{path}", None, NO_DECODING) as container:
            name = container.format.name
            if not (name in _MAY_MOVE or name == "mjpeg" or name.endswith("_pipe")):
                return name in _ALWAYS_STILL
            first_two = [bytes(packet) for packet in itertools.islice(demux(container, []), 2)]
    except av.FFmpegError:
        return Image.registered_extensions().get(Path(path).suffix.lower(), "MPEG") != "MPEG"
    return len(first_two) < 2 or not (name in _MAY_MOVE or _are_alike(*first_two))


def frame_count(path: str) -> int:
    """More than one for an animated WebP, which PyAV 18 cannot decode."""
    try:
        with Image.open(path, formats=["WEBP"]) as image:
            return getattr(image, "n_frames", 1)
    except (OSError, Image.DecompressionBombError):
        return 1


def pictures(source: Source, count: int) -> Iterator[Picture]:
    path, milliseconds = Path(source.location), 0
    try:
        if count == 1:
            yield _picture(load_image(path), 0.0)
            return
        with Image.open(path, formats=["WEBP"]) as image:
            for frame in ImageSequence.Iterator(image):
                yield _picture(np.array(to_gray_or_rgb(frame).convert("RGB")), milliseconds / 1000)
                milliseconds += max(frame.info["duration"], 1)
    except InvalidRequest as error:
        raise InvalidRequest("source", error.reason) from None
    except OSError as error:
        raise refusal(source, f"is damaged or was cut short ({error})") from None


def _picture(pixels: Pixels, pts: float) -> Picture:
    return Picture((pixels,), InputFormat.RGB, ColorMatrix.BT601_FULL, pts, time.monotonic())


def _are_alike(first: bytes, second: bytes) -> bool:
    """Whether they are frames of a video, and not a photograph with its preview or gain map."""
    if _LIST_OF_PICTURES.search(first):
        return False
    try:
        return Image.open(io.BytesIO(first)).size == Image.open(io.BytesIO(second)).size
    except (OSError, Image.DecompressionBombError):
        return False
