"""Resizes one channel on the host, as each of Preproc's interpolations would."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evrun.ops import Interpolation

Channel = NDArray[np.uint8]

_PILLOWS = {
    Interpolation.BILINEAR_ANTIALIAS: Image.Resampling.BILINEAR,
    Interpolation.BICUBIC_ANTIALIAS: Image.Resampling.BICUBIC,
    Interpolation.BOX_AVERAGE: Image.Resampling.BOX,
}


class Span(NamedTuple):
    """On one axis, this many new `pixels` cover the old ones from `start` to `stop`."""

    start: float
    stop: float
    pixels: int


def resample(channel: Channel, across: Span, down: Span, interpolation: str) -> Channel:
    """Where a span leaves the channel, its edge is repeated."""
    if interpolation in _PILLOWS:
        return _filtered(channel, across, down, _PILLOWS[Interpolation(interpolation)])
    rows, columns = _taps(down, interpolation), _taps(across, interpolation)
    total = np.full((down.pixels, across.pixels), 0.5, np.float32)
    for ys, row_weights in rows:
        picked = channel[ys.clip(0, len(channel) - 1)]
        line = sum(picked.take(xs, 1, mode="clip") * weights for xs, weights in columns)
        total += line * row_weights[:, None]
    return total.clip(0, 255).astype(np.uint8)


def _filtered(channel: Channel, across: Span, down: Span, kind: Image.Resampling) -> Channel:
    margins = [
        (math.ceil(max(0, -span.start)), math.ceil(max(0, span.stop - side)))
        for span, side in zip((down, across), channel.shape, strict=True)
    ]
    (top, _), (left, _) = margins
    box = across.start + left, down.start + top, across.stop + left, down.stop + top
    image = Image.fromarray(np.pad(channel, margins, "edge"))
    return np.asarray(image.resize((across.pixels, down.pixels), kind, box))


def _taps(span: Span, interpolation: str) -> list[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Indices and their weights. Pillow has no resize that skips pixels, as OpenCV's does."""
    places = span.start + (np.arange(span.pixels) + 0.5) * (span.stop - span.start) / span.pixels
    below, fraction = np.divmod(places - 0.5, 1)
    first, t = below.astype(np.intp), fraction.astype(np.float32)
    if interpolation == Interpolation.BILINEAR:
        return [(first, 1 - t), (first + 1, t)]
    if interpolation == Interpolation.BICUBIC:
        near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
        far = [((3.75 - 0.75 * d) * d - 6) * d + 3 for d in (1 + t, 2 - t)]
        return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]
    return [(first, np.ones_like(t))]
