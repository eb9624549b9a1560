"""The families' anchors: for each level, a (width, height) in model pixels for each anchor."""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

Size = tuple[float, float]

_SSD_SCALES = (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.0)


def _shaped(side: float, ratio: float) -> Size:
    return side * sqrt(ratio), side / sqrt(ratio)


def _caffe_style(
    sides: Sequence[float], ratios: Sequence[Sequence[float]], limit: float
) -> list[list[Size]]:
    levels = []
    for (side, following), level_ratios in zip(pairwise(sides), ratios, strict=True):
        sizes = [_shaped(side, 1), _shaped(sqrt(side * following), 1)]
        for ratio in level_ratios:
            sizes += [_shaped(side, ratio), _shaped(side, ratio)[::-1]]
        levels.append([(min(w, limit), min(h, limit)) for w, h in sizes])
    return levels


def _tensorflow_style(size: int) -> list[list[Size]]:
    sides = [scale * size for scale in _SSD_SCALES]
    return [[_shaped(0.1 * size, 1), _shaped(sides[0], 2), _shaped(sides[0], 0.5)]] + [
        [_shaped(side, ratio) for ratio in (1, 2, 0.5, 3, 0.3333)]
        + [_shaped(sqrt(side * following), 1)]
        for side, following in pairwise(sides[1:])
    ]


DEFAULT_ANCHORS: dict[str, Sequence[Sequence[Sequence[float]]]] = {
    "yolov5_v1": [
        [(10, 13), (16, 30), (33, 23)],
        [(30, 61), (62, 45), (59, 119)],
        [(116, 90), (156, 198), (373, 326)],
    ],
    "yolov7_v1": [
        [(12, 16), (19, 36), (40, 28)],
        [(36, 75), (76, 55), (72, 146)],
        [(142, 110), (192, 243), (459, 401)],
    ],
    "ssd300": _caffe_style(
        (21, 45, 99, 153, 207, 261, 315), ([2], [2, 3], [2, 3], [2, 3], [2], [2]), 300
    ),
    "torchvision_lite320": _caffe_style([320 * s for s in _SSD_SCALES], [[2, 3]] * 6, 320),
    "mobilenet300": _tensorflow_style(300),
    "mobilenet320": _tensorflow_style(320),
    "efficientdet_v1": [
        [
            (side * 2 ** (octave / 3) * x, side * 2 ** (octave / 3) * y)
            for octave in range(3)
            for x, y in ((1, 1), (1.4, 0.7), (0.7, 1.4))
        ]
        for side in (32, 64, 128, 256, 512)
    ],
    "rcnn_proposals_v1": [
        [tuple(2 * round(length / 2) for length in _shaped(side, ratio)) for ratio in (2, 1, 0.5)]
        for side in (32, 64, 128, 256, 512)
    ],
}
