"""Turns each of Pillow's pixel modes into opaque 8-bit grey or RGB."""

import contextlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

_WHITE_IS_ZERO = 0  # a TIFF PhotometricInterpretation
_UNSIGNED = (1,)  # a TIFF SampleFormat


class UnknownRange(ValueError):
    """Nothing says which of these samples are black and white."""


def to_gray_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _from_deep_gray(image)
    if image.mode == "CMYK":
        return _from_cmyk(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _from_cmyk(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        # An unusable profile is treated as none.
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            if rgb := ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"):
                return rgb
    return image.convert("RGB")


def _from_deep_gray(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip these samples at 255."""
    samples = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        (bits, *_) = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))
        levels = _top_byte(samples, bits)
    elif image.mode == "I" and tiff_tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
        levels = _scale_by_range(samples.view(np.uint32))  # Pillow has only a signed mode
    else:
        levels = _scale_by_range(samples)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        levels = 255 - levels
    if "transparency" in image.info:
        levels[samples == image.info["transparency"]] = 255
    return Image.fromarray(levels)


def _scale_by_range(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """A 32-bit file seldom uses its type's whole range, so the samples have to tell."""
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "f" and 0 <= low <= high <= 1:
        return np.asarray(np.rint(samples * 255), np.uint8)
    if 0 <= low <= high < 2**32 and np.array_equal(samples, np.floor(samples)):
        bits = next(bits for bits in (8, 16, 32) if high < 2**bits)
        return _top_byte(samples.astype(np.uint32), bits)
    raise UnknownRange(
        f"has samples from {low:g} to {high:g}, which are neither in 0..1 nor unsigned integers"
    )


def _top_byte(samples: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Pillow reduces 16-bit colour in this way, so grey and colour files agree."""
    return np.asarray(samples >> (bits - 8), np.uint8)
