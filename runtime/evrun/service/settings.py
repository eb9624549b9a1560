"""How a daemon is set up."""

import os
from dataclasses import dataclass, field

from evkernels.descriptor import ISA_NAMES
from evkernels.errors import shown
from evrun.devices.soft import MAX_WORKERS
from evrun.errors import InvalidRequest
from evrun.wire.status import Limits


def default_workers() -> int:
    return min(MAX_WORKERS, len(os.sched_getaffinity(0)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    listen: tuple[str, ...] = ()
    insecure: bool = False
    workers: int = field(default_factory=default_workers)
    isa: str | None = None
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not 1 <= self.workers <= MAX_WORKERS:
            raise InvalidRequest("--workers", f"must be 1..{MAX_WORKERS}, got {self.workers}")
        if self.isa not in (None, *ISA_NAMES):
            raise InvalidRequest(
                "EVRUN_ISA", f"must be one of {', '.join(ISA_NAMES)}; got {shown(self.isa)}"
            )
