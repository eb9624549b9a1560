"""What every session and call of one daemon shares."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.job import Tenant
from evrun.daemon.plans import PlanCache
from evrun.errors import Error, Unavailable
from evrun.wire.status import Limits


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
