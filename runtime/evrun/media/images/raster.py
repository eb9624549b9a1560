"""What the decoders of all image formats share: their result, their limit, and 8-bit pixels."""

import functools
import io
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from evrun.media.geometry import Size

Pixels = NDArray[np.uint8]

MAX_PIXELS = 16384 * 16384
_RESCALE = "rescale it, and save it with 8 or 16 unsigned bits"


class Orientation(NamedTuple):
    """What makes a stored picture upright: swapping its axes, and then reversing them."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def from_exif(cls, tag: object) -> Self:
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    def upright_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposes else size

    def flip(self, pixels: Pixels) -> Pixels:
        return pixels[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]


class Raster(NamedTuple):
    """A decoded image file, from which bands of rows can be read."""

    size: Size  # as the file stores it, before any turn or reduction
    orientation: Orientation
    rows: Callable[[int, int], Image.Image]  # from a top row to before a bottom one, as L or RGB
    reduction: int = 1  # how many of the file's pixels, on each axis, make one in `rows`
    pixels: Pixels | None = None  # all the rows as L, RGB or RGBX, if they are in an `arrays.empty`


def whole_pixels(pixels: Pixels) -> NDArray[Any]:
    """Views [H, W, C] as [H, W]. NumPy moves whole pixels much faster than their single bytes."""
    return pixels.view(f"V{pixels.shape[-1]}" if pixels.shape[-1] > 1 else np.uint8)[..., 0]


class Unreadable(Exception):
    """Why a file cannot be read. In the error that the caller gets, this follows its name."""


def too_large(pixels: int) -> Unreadable:
    return Unreadable(
        f"declares {pixels:,} pixels, too many to decode; reduce it to at most {MAX_PIXELS:,}"
    )


def unsupported(feature: str) -> Unreadable:
    return Unreadable(f"uses something that evrun cannot decode ({feature}); convert it to PNG")


def to_levels(samples: NDArray[Any], bits: int) -> Pixels:
    """Scales samples to 8 bits. Black is 0, and white is 1.0 or the most that `bits` hold."""
    if samples.dtype.kind == "f":
        # Clipping would turn a picture in other units, such as 0..255, all white.
        if (beyond := ~((samples > -1 / 510) & (samples < 511 / 510))).any():
            raise Unreadable(
                f"has the sample {samples[beyond][0]:g}, and floats must be in 0..1; {_RESCALE}"
            )
        return np.asarray(np.rint(samples * np.float32(255)), np.uint8)
    if samples.dtype.kind not in "ub":
        raise Unreadable(
            f"has {samples.dtype.name} samples, which have no agreed black and white; {_RESCALE}"
        )
    if bits < 8:
        return np.asarray(samples * np.uint16(255) // (2**bits - 1), np.uint8)
    # Pillow reduces 16-bit colour in this way, so gray and colour files agree.
    return np.asarray(samples >> (bits - 8) if bits > 8 else samples, np.uint8)


def to_gray_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        levels = to_levels(samples := np.asarray(image), 16)
        if "transparency" in image.info:
            levels[samples == image.info["transparency"]] = 255
        return Image.fromarray(levels)
    if image.mode == "CMYK" and (to_srgb := _cmyk_to_srgb(image.info.get("icc_profile"))):
        return to_srgb.apply(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


@functools.lru_cache(maxsize=1)  # an image comes in many bands
def _cmyk_to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB")
    except ImageCms.PyCMSError:  # an unusable profile is treated as none
        return None
