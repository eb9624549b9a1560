"""Tells the callers of Execute apart, and shares `execute_calls` between them.

A caller is a process on a Unix socket or a host on TCP, however many connections it opens. The
names and priorities in its calls split it into a few, as it may be a proxy.
"""

import asyncio
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.rpc.call import Call
from evrun.daemon.state import DaemonState
from evrun.errors import Error, ResourceExhausted
from evrun.wire.identity import MAX_NAME, Identity, identity_in

STALLED_SECONDS = 1

_LISTED_SECONDS = 15  # after its last call, so that a live table can show its rates
_MOST_NAMES = 8  # at one origin; calls with further names count as having none
_MOST_IDLE = 64


@dataclass(slots=True, eq=False)
class Caller:
    origin: str
    identity: Identity  # as its calls give it
    tenant: Tenant
    calls: dict[Call, None] = field(default_factory=dict)


class Callers:
    def __init__(self, state: DaemonState) -> None:
        self.of_calls: dict[Call, Caller] = {}  # every call that runs or waits
        self._state = state
        self._by_origin: dict[str, dict[Identity, Caller]] = {}
        self._idle: dict[Caller, float] = {}  # since when, the earliest first
        self._numbers = itertools.count(1)
        self._expiry: asyncio.TimerHandle | None = None

    def find(self, call: Call) -> Caller:
        """Whoever calls this must also call `leave`."""
        who, origin = identity_in(call.metadata), call.peer.origin
        known = self._by_origin.get(origin, {})
        if who.name and who not in known and sum(bool(each.name) for each in known) >= _MOST_NAMES:
            idle = (each for each in self._idle if each.origin == origin and each.identity.name)
            if replaced := next(idle, None):
                self._remove(replaced)
            else:
                who = Identity("", who.priority)
        if not (caller := known.get(who)):
            shown = Identity(who.name or _program_of(call), who.priority)
            tenant = self._state.add_tenant(f"e{next(self._numbers)}", shown, origin, origin)
            tenant.is_one_client = False
            tenant.share.start_like(call.share)  # its connection's
            caller = self._by_origin.setdefault(origin, {})[who] = Caller(origin, who, tenant)
        self._idle.pop(caller, None)
        return caller

    def enter(self, caller: Caller, call: Call) -> None:
        if len(self.of_calls) >= (limit := self._state.limits.execute_calls):
            full = f"execute_calls: {limit} are already running or waiting"
            if not (displaced := self._call_to_displace(caller)):
                raise ResourceExhausted(full)
            self.expel(displaced, ResourceExhausted(f"{full}, and this one gave way to another's"))
        self.of_calls[call], caller.calls[call] = caller, None

    def expel(self, call: Call, error: Error) -> None:
        if caller := self.of_calls.get(call):
            if not call.stream.is_closed:
                caller.tenant.count_refusal(str(error))
                call.fail(error)
            self.leave(caller, call)

    def leave(self, caller: Caller, call: Call) -> None:
        self.of_calls.pop(call, None)
        caller.calls.pop(call, None)
        if not caller.calls and caller.tenant in self._state.tenants:
            self._idle.setdefault(caller, monotonic())
            if len(self._idle) > _MOST_IDLE:
                self._remove(next(iter(self._idle)))
            if not self._expiry:
                self._expire()

    def _call_to_displace(self, newcomer: Caller) -> Call | None:
        """The newest call of whoever has more than the newcomer would, or else a stalled one."""
        counts = {
            origin: sum([len(caller.calls) for caller in callers.values()])
            for origin, callers in self._by_origin.items()
        }
        origin = max(counts, key=counts.__getitem__)
        is_another = counts[origin] > counts[newcomer.origin] + 1
        rivals = self._by_origin[origin if is_another else newcomer.origin].values()
        heaviest = max(rivals, key=lambda caller: len(caller.calls))
        if is_another or len(heaviest.calls) > len(newcomer.calls) + 1:
            return next(reversed(heaviest.calls))
        if not newcomer.calls:
            return next(
                (call for call in self.of_calls if call.stream.stalled_seconds > STALLED_SECONDS),
                None,
            )
        return None

    def _expire(self) -> None:
        self._expiry = None
        while self._idle:
            caller, since = next(iter(self._idle.items()))
            if (left := since + _LISTED_SECONDS - monotonic()) > 0:
                self._expiry = asyncio.get_running_loop().call_later(left, self._expire)
                return
            self._remove(caller)

    def _remove(self, caller: Caller) -> None:
        del self._idle[caller], self._by_origin[caller.origin][caller.identity]
        if not self._by_origin[caller.origin]:
            del self._by_origin[caller.origin]
        self._state.remove_tenant(caller.tenant)


def _program_of(call: Call) -> str:
    """A process's command line is never read, as it may hold secrets."""
    try:
        name = Path(f"/proc/{call.peer.pid}/comm").read_text(errors="replace").strip()
    except OSError:
        name = ""
    return (name or call.metadata.get("user-agent", "").partition(" ")[0])[:MAX_NAME]
