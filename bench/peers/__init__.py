"""What other libraries do with the catalogue's timed cases.

Each module is named after its operation's folder. Its `comparisons(case)` gives the rows of the
kernel table for a case that has a title.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bench.jobs import HostJob

Recipe = Callable[[], Any]  # does the work once, and returns its preallocated output
Recipes = Mapping[str, Recipe]  # by name; the fastest counts


@dataclass(frozen=True)
class Comparison:
    """One row: the peers of a job, and how many times as fast as them we should be."""

    peers: Callable[[HostJob], Mapping[str, Recipe | HostJob]]
    required: float
    goal: float
    # Of a peer's mean error, since other libraries round and sample differently. None if the peer
    # is only a yardstick, or if its module has checked it in a way of its own.
    tolerance: float | None = 0
    suffix: str = ""  # follows the case's title, if the case has several rows
