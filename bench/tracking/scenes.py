"""A made-up detector's boxes, on real annotations of people in the street.

TUD-Campus and TUD-Stadtmitte are by Andriluka, Roth and Schiele, of TU Darmstadt. Their
annotations are those of the MOTChallenge 2015 benchmark, read from the `motmetrics` package.
"""

from collections.abc import Callable, Iterable
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FPS = 25
_SEQUENCES = ("TUD-Campus", "TUD-Stadtmitte")
_SIZE = (640, 480)
_JITTER = 0.05  # the deviation of each edge, as a part of the box's size
_MISSED = 0.1  # of the people in full view, and up to five times that of the hidden ones
_FALSE_BOXES = 1.0  # a frame
_LEAST_SCORE = 0.1

Floats = NDArray[np.float64]
# Which of so many frames reach the tracker.
Rate = Callable[[int, np.random.Generator], NDArray[np.bool_]]
RATES: dict[str, Rate] = {
    "every frame": lambda count, _: np.ones(count, bool),
    "half of the frames dropped": lambda count, random: random.random(count) < 0.5,
    "5 frames a second": lambda count, random: np.arange(count) % 5 == random.integers(5),
    "3 frames a second, uneven": lambda count, random: np.isin(
        np.arange(count), np.cumsum(random.integers(3, 15, count))
    ),
}


class Frame(NamedTuple):
    seconds: float
    people: NDArray[np.int64]
    true_xyxy: Floats
    xyxy: Floats
    scores: Floats


def scenes(rate: str, seeds: Iterable[int]) -> list[list[Frame]]:
    return [
        _scene(name, RATES[rate], np.random.default_rng([seed, number]))
        for seed in seeds
        for number, name in enumerate(_SEQUENCES)
    ]


def _scene(name: str, rate: Rate, random: np.random.Generator) -> list[Frame]:
    text = (resources.files("motmetrics") / "data" / name / "gt.txt").read_text()
    rows = np.loadtxt(text.splitlines(), delimiter=",")  # frame from 1, person, x, y, w, h
    frames = []
    for index in np.flatnonzero(rate(int(rows[:, 0].max()), random)).tolist():
        present = rows[rows[:, 0] == index + 1]
        truth = np.hstack([present[:, 2:4], present[:, 2:4] + present[:, 4:6]])
        people = present[:, 1].astype(np.int64)
        frames.append(Frame(index / FPS, people, truth, *_detect(truth, random)))
    return frames


def _detect(truth: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """As with a real detector, a hidden person scores less and is missed more often."""
    sizes = truth[:, 2:] - truth[:, :2]
    is_nearer = truth[:, 3] > truth[:, 3, None]
    hidden = (shared_areas(truth, truth) * is_nearer).max(axis=1) / sizes.prod(axis=1)
    boxes = truth + random.normal(0, _JITTER, truth.shape) * np.tile(sizes, 2)
    scores = random.normal(0.85 - 0.6 * hidden, 0.1)
    is_found = random.random(len(truth)) >= _MISSED * (1 + 4 * hidden)

    false_sizes = random.choice(sizes, random.poisson(_FALSE_BOXES))
    corners = random.random(false_sizes.shape) * (_SIZE - false_sizes)
    boxes = np.vstack([boxes[is_found], np.hstack([corners, corners + false_sizes])])
    scores = np.append(scores[is_found], _LEAST_SCORE + random.exponential(0.15, len(corners)))
    kept = [i for i in np.argsort(-scores) if scores[i] >= _LEAST_SCORE]
    return boxes[kept], np.minimum(scores[kept], 1)


def shared_areas(some: Floats, others: Floats) -> Floats:
    ends = np.minimum(some[:, None, 2:], others[:, 2:])
    starts = np.maximum(some[:, None, :2], others[:, :2])
    areas: Floats = np.maximum(ends - starts, 0).prod(axis=2)
    return areas
