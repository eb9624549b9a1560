"""Each family's anchors, as (width, height) in the model's pixels, level by level."""

import itertools
import math
from collections.abc import Sequence

Size = tuple[float, float]
Anchors = Sequence[Sequence[Size]]

YOLOV5: Anchors = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
YOLOV7: Anchors = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
_PYRAMID_SIDES = (32, 64, 128, 256, 512)


def _shape(side: float, ratio: float) -> Size:
    return side * math.sqrt(ratio), side / math.sqrt(ratio)


def _even(size: Size) -> Size:
    return 2 * round(size[0] / 2), 2 * round(size[1] / 2)


EFFICIENTDET: Anchors = [
    [
        (side * 2 ** (octave / 3) * across, side * 2 ** (octave / 3) * down)
        for octave in range(3)
        for across, down in ((1, 1), (1.4, 0.7), (0.7, 1.4))
    ]
    for side in _PYRAMID_SIDES
]
RCNN: Anchors = [[_even(_shape(side, ratio)) for ratio in (2, 1, 0.5)] for side in _PYRAMID_SIDES]


def mobile_sides(size: int) -> list[float]:
    return [size * scale for scale in (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1)]


def classic_ssd(size: int, sides: Sequence[float], counts: Sequence[int]) -> Anchors:
    levels = []
    for (side, following), count in zip(itertools.pairwise(sides), counts, strict=True):
        wide, wider = _shape(side, 2), _shape(side, 3)
        between = _shape(math.sqrt(side * following), 1)
        sizes = [(side, side), between, wide, wide[::-1], wider, wider[::-1]]
        levels.append([(min(width, size), min(height, size)) for width, height in sizes[:count]])
    return levels


def mobilenet_ssd(size: int) -> Anchors:
    finest, *sides = mobile_sides(size)
    levels = [[_shape(0.1 * size, 1), _shape(finest, 2), _shape(finest, 0.5)]]
    for side, following in itertools.pairwise(sides):
        between = _shape(math.sqrt(side * following), 1)
        levels.append([*(_shape(side, ratio) for ratio in (1, 2, 0.5, 3, 0.3333)), between])
    return levels
