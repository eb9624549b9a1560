"""What every session and call of one daemon shares."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Account
from evrun.daemon.models.library import Models
from evrun.daemon.plans import PlanCache
from evrun.daemon.turns import Share, Turns
from evrun.errors import Error, Unavailable
from evrun.wire.identity import Identity
from evrun.wire.status import Limits

_BYTE_CREDITS = 64 << 20
_QUEUED_RECORD_BYTES = 16 << 20  # of a tenant's commands, apart from their payloads


class Health:
    """Whether the daemon accepts new work, and whether balancers should send it any."""

    def __init__(self) -> None:
        self.draining = False
        self.alarms: list[Callable[[], object]] = []  # each returns a true value during trouble
        self.changed = asyncio.Event()  # set whenever `is_healthy` may have changed

    @property
    def is_healthy(self) -> bool:
        return not self.draining and not any(alarm() for alarm in self.alarms)

    def start_draining(self) -> None:
        self.draining = True
        self.changed.set()

    def require_serving(self) -> None:
        if self.draining:
            raise Unavailable("the daemon is shutting down and accepts no new work")


@dataclass(frozen=True, slots=True)
class DaemonState:
    limits: Limits
    health: Health
    executor: Executor
    plans: PlanCache
    on_refused: Callable[[Tenant, str, Error], None]  # is told a refused job's operation and error
    models: Models = field(default_factory=Models)
    turns: Turns = field(default_factory=Turns)
    tenants: dict[Tenant, None] = field(default_factory=dict)  # in the order that they came
    on_departure: list[Callable[[Tenant], None]] = field(default_factory=list)
    guests: Mapping[str, Tenant] | None = None  # whom a pipeline process may submit jobs for

    @property
    def byte_credits(self) -> int:
        """The payload that a tenant may have in flight."""
        return min(_BYTE_CREDITS, self.limits.session_memory_bytes // 4)

    def add_tenant(
        self, tenant_id: str, who: Identity, peer: str, origin: str, allowance: int = 0
    ) -> Tenant:
        """`origin` is its process or its host. `allowance` is as for `Account`."""
        budget, quota = self.executor.allocator.budget, self.limits.session_memory_bytes
        account = Account(budget, quota, self.byte_credits + _QUEUED_RECORD_BYTES, allowance)
        is_background = who.priority == "background"
        share = Share(self.turns, is_background, account.has_backlog, origin)
        tenant = Tenant(tenant_id, who.name, peer, is_background, account, share)
        self.tenants[tenant] = None
        return tenant

    def remove_tenant(self, tenant: Tenant) -> None:
        """Whatever it still holds stays counted until it returns."""
        del self.tenants[tenant]
        for listener in self.on_departure:
            listener(tenant)
        tenant.account.forget_recent()
