"""What other libraries do with the catalogue's timed cases.

An operation's module is named after its folder. Its `comparisons(case)` gives the rows of the
kernel table for a case that has a title.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bench.jobs import HostJob
from evkernels.catalogue import Case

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
    # The tolerances that differ, by how a peer's name starts.
    tolerances: Mapping[str, float] = field(default_factory=dict)
    # If this is given, it is required of every tier, and `required` only of the best AVX-512 one.
    on_every_tier: float | None = None

    def checked_peers(self, job: HostJob) -> Mapping[str, Recipe | HostJob]:
        peers = self.peers(job)
        for name, peer in peers.items():
            if self.tolerance is not None and not isinstance(peer, HostJob):
                own = (most for start, most in self.tolerances.items() if name.startswith(start))
                job.require_close(name, peer(), next(own, self.tolerance))
        return peers

    def required_on(self, isa: str, is_limited: bool) -> float:
        """Where the CPU has a better tier than `isa`, most rows need only not lose."""
        if self.on_every_tier is not None and isa != "avx512vbmi":
            return self.on_every_tier
        return min(self.required, 1) if is_limited else self.required


def comparisons_of(case: Case) -> list[Comparison]:
    return list(importlib.import_module(f"bench.peers.{case.folder}").comparisons(case))
