"""Turns samples of each type, and each of Pillow's pixel modes, into opaque 8-bit grey or RGB."""

import functools
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from evrun.media.images.raster import Unreadable

_RESCALE = "rescale it, and save it with 8 or 16 unsigned bits"


def to_levels(samples: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Black is 0. White is 1.0, or the largest number that `bits` hold."""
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
    # Pillow reduces 16-bit colour in this way, so grey and colour files agree.
    return np.asarray(samples >> (bits - 8) if bits > 8 else samples, np.uint8)


def to_gray_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _from_deep_gray(image)
    if image.mode == "CMYK" and (to_srgb := _from_inks(image.info.get("icc_profile"))):
        return to_srgb.apply(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


@functools.lru_cache(maxsize=1)  # an image comes in many bands
def _from_inks(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    if not profile:
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB")
    except ImageCms.PyCMSError:  # an unusable profile is treated as none
        return None


def _from_deep_gray(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip these samples at 255."""
    samples = np.asarray(image)
    levels = to_levels(samples, 16)
    if "transparency" in image.info:
        levels[samples == image.info["transparency"]] = 255
    return Image.fromarray(levels)
