"""Searches for the peer's best settings at each rate, on seeds that are never reported."""

import functools
from typing import Any

from bench.tracking.scenes import RATES, scenes
from bench.tracking.scoring import Peer, idf1

_SEEDS_AT_FULL_RATE = 3
_FIRST_SEED = 1000
_CHOICES: dict[str, tuple[Any, ...]] = {
    "minimum_consecutive_frames": (1, 2, 3),
    "track_activation_threshold": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8),
    "high_conf_det_threshold": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7),
    "frame_rate": (1, 3, 5, 12.5, 25, 30),
    "state": ("XYXY", "XCYCSR", "XCYCWH"),
    "buffer_ratio": (0, 0.15, 0.3, 0.5),
    "minimum_iou_threshold": (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
    "lost_track_buffer": (10, 20, 30, 45, 60, 90),
}


def best_settings(rate: str) -> Peer:
    """Changes one setting at a time, until no change helps."""
    thinning = len(scenes("every frame", [0])[1]) // len(scenes(rate, [0])[1])
    trials = scenes(rate, range(_FIRST_SEED, _FIRST_SEED + _SEEDS_AT_FULL_RATE * min(thinning, 3)))
    score = functools.cache(lambda settings: idf1(settings, trials))
    best, before = Peer(track_activation_threshold=0.3, high_conf_det_threshold=0.3), None
    while best != before:
        before = best
        for name, values in _CHOICES.items():
            changed = (best._replace(**{name: value}) for value in values)
            best = max(best, *changed, key=score)
    return best


if __name__ == "__main__":
    for each in RATES:
        print(f"{each!r}: {best_settings(each)},", flush=True)
