"""Leaves out of an image the rows and columns that no crop covers, so that less is sent."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from evkernels.geometry import Rect
from evkernels.ops.preproc.planes import PLANES
from evrun.client.ports import Input
from evrun.media.preprocessing.image_input import ImageInput
from evrun.media.preprocessing.oversize import window

_MOST_SHARE = 0.5  # of the pixels; with more, the two copies would cost about what they save


class _Axis:
    """The runs of pixels that stay. A crop that leaves the image keeps that edge of it."""

    def __init__(self, spans: Iterable[tuple[int, int]], side: int, step: int) -> None:
        self._is_kept = np.zeros(side, np.bool)
        for start, extent in spans:
            self._is_kept[slice(*window(start, extent, side, step))] = True
        self._gone_before = np.cumsum(~self._is_kept)
        self.share = float(self._is_kept.mean())

    def moved(self, start: int) -> int:
        return start - int(self._gone_before[min(max(start, 0), len(self._is_kept) - 1)])

    def runs(self, divisor: int) -> list[slice]:
        edges = np.flatnonzero(np.diff(self._is_kept[::divisor], prepend=False, append=False))
        return list(itertools.starmap(slice, edges.reshape(-1, 2)))


def compacted(image: ImageInput, rois: Sequence[Rect]) -> tuple[Sequence[Input], Sequence[Rect]]:
    """Planes and regions that give the same crops. The image must be on the host."""
    specs, (width, height) = PLANES[image.format], image.size
    across = _Axis(((roi.x, roi.width) for roi in rois), width, specs[-1].width_divisor)
    down = _Axis(((roi.y, roi.height) for roi in rois), height, specs[-1].height_divisor)
    if not 0 < across.share * down.share <= _MOST_SHARE:
        return image.planes, rois
    planes = []
    for pixels, spec in zip(map(np.asarray, image.planes), specs, strict=True):
        rows = np.concatenate([pixels[run] for run in down.runs(spec.height_divisor)])
        planes.append(np.hstack([rows[:, run] for run in across.runs(spec.width_divisor)]))
    return planes, [Rect(across.moved(x), down.moved(y), *sides) for x, y, *sides in rois]
