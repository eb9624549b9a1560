"""Whoever the daemon works for."""

from collections.abc import Callable
from dataclasses import dataclass, field

from evkernels.plan import Target
from evrun.daemon.memory.budget import Account, Charge, Use
from evrun.daemon.turns import Share


@dataclass(slots=True, weakref_slot=True, eq=False)
class Tenant:
    """A session, or a caller of Execute. It pays for its memory and its time."""

    id: str  # ours, and unique
    name: str  # the client's own text
    peer: str
    is_background: bool
    account: Account
    share: Share  # of the event loop
    is_one_client: bool = True  # if not, no job of it may see an earlier one's bytes
    on_fault: Callable[[], None] | None = None  # the device died or hung on its job
    device_seconds: float = 0
    refusals: int = 0  # of any command or call
    last_refusal: str = ""
    # It runs one step at a time on each target, so its jobs share one charge for their workspaces.
    workspaces: dict[Target, Charge] = field(init=False)

    def __post_init__(self) -> None:
        self.workspaces = {target: Charge(self.account, Use.JOBS) for target in Target}
        for charge in self.workspaces.values():
            charge.release()  # only jobs hold it

    @property
    def memory_user(self) -> object:
        return self.account if self.is_one_client else None

    def count_refusal(self, reason: str) -> None:
        self.refusals += 1
        self.last_refusal = reason
