"""Reads a command's FILE."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evrun.errors import InvalidRequest

_STDERR = 2


def read_gray_or_rgb(file: Path) -> NDArray[np.uint8]:
    from evrun.media.files import load_gray_or_rgb

    try:
        with _decoders_silenced():
            return load_gray_or_rgb(file)
    except InvalidRequest as error:
        raise InvalidRequest("", error.reason) from None


def luma(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """BT.601's, as [H, W, 1]."""
    from PIL import Image

    return np.asarray(Image.fromarray(rgb).convert("L"))[..., None]


@contextlib.contextmanager
def _decoders_silenced() -> Iterator[None]:
    """libtiff writes its own complaints straight to the descriptor."""
    with open(os.devnull, "wb") as nowhere:
        stderr = os.dup(_STDERR)
        try:
            os.dup2(nowhere.fileno(), _STDERR)
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
