"""A plan bound to buffers."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evkernels.plan import Target
from evrun.daemon.executor.binding import Bound
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.allocator import Account
from evrun.daemon.memory.buffer import View

_ids = itertools.count(1)


@dataclass(slots=True, eq=False)
class Tenant:
    """Whoever submits work, and pays for its memory and device time."""

    name: str
    account: Account
    is_one_client: bool = True  # if not, no job of it may see an earlier one's bytes
    on_fault: Callable[[], None] = lambda: None  # the device died or hung on its job
    device_seconds: float = 0
    virtual_seconds: dict[Target, float] = field(default_factory=dict)

    @property
    def memory_user(self) -> object:
        return self.account if self.is_one_client else None


class Report(NamedTuple):
    device: str
    emulated: bool
    queue_seconds: float
    kernel_seconds: float
    skipped: tuple[str, ...] = ()  # of a graph's outputs


class Submission(Work[Report]):
    """What a client calls a job: one operation, or a run of a graph."""

    __slots__ = ("accepted_at", "id", "operation", "tenant")

    def __init__(
        self, operation: str, reads: Sequence[View], writes: Sequence[View], tenant: Tenant
    ) -> None:
        super().__init__(reads, writes)
        self.operation = operation
        self.id = next(_ids)
        self.tenant = tenant
        self.accepted_at = time.monotonic()


class Job(Submission):
    """One turn on a device."""

    __slots__ = ("descriptor", "plan", "relocations")

    def __init__(self, bound: Bound, tenant: Tenant) -> None:
        self.plan, reads, writes, self.relocations, self.descriptor = bound
        super().__init__(self.plan.operation, reads, writes, tenant)
