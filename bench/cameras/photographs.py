"""A folder of mixed photographs, and the Pillow loop that makes ImageNet tensors of them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from bench.scenes import FULL_HD, Size, rgb_photo


class _Kind(NamedTuple):
    suffix: str
    size: Size  # as stored
    orientation: int = 1


_VGA, _HD, _PHONE = (640, 480), (1280, 720), (4032, 3024)
_KINDS = (
    *[_Kind("jpg", _VGA)] * 4,
    *[_Kind("jpg", (1024, 768))] * 2,
    *[_Kind("jpg", _HD)] * 3,
    _Kind("jpg", (1600, 1200)),
    _Kind("jpg", (1600, 1200), 8),
    *[_Kind("jpg", FULL_HD)] * 5,
    _Kind("jpg", FULL_HD, 6),
    _Kind("jpg", (2592, 1944), 3),
    _Kind("jpg", (3264, 2448)),
    _Kind("jpg", _PHONE),
    *[_Kind("jpg", _PHONE, 6)] * 2,
    _Kind("png", _HD),
    _Kind("webp", (1024, 768)),
    _Kind("webp", FULL_HD),
)

_SHORT_SIDE, _CROP = 256, 224
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
_STD = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


def make_photographs(folder: Path, count: int) -> list[Path]:
    """The same files every time. Those past the first 25 are hard links to them."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    kinds = [_KINDS[index] for index in rng.permutation(len(_KINDS))]
    paths: list[Path] = []
    for index in range(count):
        kind = kinds[index % len(kinds)]
        path = folder / f"{index:05}.{kind.suffix}"
        path.unlink(missing_ok=True)
        if index < len(kinds):
            _save(path, kind, quality=int(rng.integers(85, 93)))
        else:
            os.link(paths[index % len(kinds)], path)
        paths.append(path)
    return paths


def _save(path: Path, kind: _Kind, quality: int) -> None:
    image = Image.fromarray(rgb_photo(kind.size))
    if kind.orientation != 1:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = kind.orientation
        image.save(path, quality=quality, exif=exif)
    else:
        image.save(path, quality=quality)


def pillow_loop(paths: list[Path]) -> list[NDArray[np.float32]]:
    """One thread. `draft` lets libjpeg reduce a JPEG by up to 8, while its short side suffices."""
    tensors = []
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (_SHORT_SIDE, _SHORT_SIDE))
            ImageOps.exif_transpose(image, in_place=True)
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            width, height = (side * _SHORT_SIDE // min(rgb.size) for side in rgb.size)
            resized = rgb.resize((width, height), Image.Resampling.BILINEAR)
        left, top = round((width - _CROP) / 2), round((height - _CROP) / 2)
        pixels = np.asarray(resized.crop((left, top, left + _CROP, top + _CROP)))
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
        planes /= 255
        planes -= _MEAN
        planes /= _STD
        tensors.append(planes)
    return tensors
