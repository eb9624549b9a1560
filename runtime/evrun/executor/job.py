"""A plan bound to buffers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evkernels.plan import Plan
from evrun.executor.timeline import Work
from evrun.memory.allocator import Account
from evrun.memory.buffer import View


@dataclass(slots=True, eq=False)
class Tenant:
    """Whoever submits work, and pays for its memory."""

    name: str
    account: Account


class Report(NamedTuple):
    device: str
    emulated: bool
    queue_seconds: float
    kernel_seconds: float


class Job(Work[Report]):
    def __init__(
        self, plan: Plan, reads: Sequence[View], writes: Sequence[View], tenant: Tenant
    ) -> None:
        super().__init__(reads, writes)
        self.plan = plan
        self.tenant = tenant
        self.accepted_at = time.monotonic()
