"""Real photographs, each as evrun reads it and as Pillow does."""

from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from evrun import media

PHOTO = Path(__file__).parents[2] / "examples" / "coffee.jpg"
# The photographs that come with scikit-image, in colour and in gray.
_NAMES = (
    *("astronaut.png", "chelsea.png", "coffee.png", "hubble_deep_field.jpg", "ihc.png"),
    *("motorcycle_left.png", "motorcycle_right.png", "retina.jpg", "rocket.jpg"),
    *("brick.png", "camera.png", "clock_motion.png", "coins.png", "grass.png", "moon.png"),
)


class Case(NamedTuple):
    ours: Any  # what evrun is given
    theirs: Image.Image


def photographs() -> list[Case]:
    folder = Path(str(resources.files("skimage") / "data"))
    paths = [PHOTO, *(folder / name for name in _NAMES)]
    return [Case(media.load_image(path), Image.open(path).convert("RGB")) for path in paths]


def resized(photo: Case, size: tuple[int, int]) -> Case:
    picture = photo.theirs.resize(size, Image.Resampling.LANCZOS)
    return Case(np.asarray(picture), picture)
