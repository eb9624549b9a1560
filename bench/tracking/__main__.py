"""Prints both trackers' IDF1 at each rate, as JSON."""

import json
from importlib import metadata

from bench.tracking.scenes import RATES, scenes
from bench.tracking.scoring import Peer, idf1, ours

_SEEDS = range(10)
# As `python -m bench.tracking.tuning` prints them.
_TUNED = {
    "every frame": Peer(12.5, 20, 0.1, 0.3, 1, 0.5, 0),
    "half of the frames dropped": Peer(3, 20, 0.3, 0.3, 2, 0.2, 0),
    "5 frames a second": Peer(5, 30, 0.3, 0.2, 1, 0.2, 0),
    "3 frames a second, uneven": Peer(3, 60, 0.5, 0.3, 2, 0.4, 0.5),
}


def _scores(rate: str) -> tuple[float, float]:
    """The peer has its defaults or its best settings for this rate, whichever score more."""
    trials = scenes(rate, _SEEDS)
    return idf1(ours, trials), max(idf1(peer.__call__, trials) for peer in (Peer(), _TUNED[rate]))


if __name__ == "__main__":
    name = f"ByteTrack of trackers {metadata.version('trackers')}"
    print(json.dumps({"peer": name, "idf1": {rate: _scores(rate) for rate in RATES}}))
