"""Histogram: how often each level occurs in each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    return [counts_of(inputs[0])]


def counts_of(images: Array) -> Array:
    flat = images.reshape(-1, images.shape[-3] * images.shape[-2])
    counts = [np.bincount(image, minlength=256) for image in flat]
    return np.array(counts, "<i4").reshape(*images.shape[:-3], 256)
