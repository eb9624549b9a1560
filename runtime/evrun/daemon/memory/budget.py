"""Counts everything that clients make the daemon hold, against `memory_bytes` and their quotas."""

import asyncio
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Self, TypeVar

from evrun.errors import ResourceExhausted

ALLOWANCE_BYTES = 128 << 10  # for each session and each client's pipelines; see Account

T = TypeVar("T")

_RECENT_SECONDS = 5


class Use(IntEnum):
    """The first two are the device's memory, and the others are the daemon's heap."""

    BUFFERS = 0
    JOBS = 1  # the scratch and the workspaces of accepted jobs
    PLANS = 2  # and cached bindings
    COMMANDS = 3  # from their first byte until their replies have left


_JOBS, _COMMANDS = Use.JOBS, Use.COMMANDS  # an enum's members are slow to look up


class NoRoomYet(ResourceExhausted):
    """It would fit if the account's earlier commands had ended."""


class PlanReserve(NamedTuple):
    """What one job of a prepared plan takes from the budget."""

    total: int
    heap: int  # the part that is for its command, and so needs no room in the quota


class Budget:
    """The memory of all clients together."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.claimed = 0  # the accounts' claims, and the stranded bytes
        self.heap_bytes = 0  # the part of the claims that is on the heap now
        self.stranded_bytes = 0  # heap that has been freed, and cannot be returned to the host
        self.on_heap_change: Callable[[], None] = lambda: None
        self.on_change: Callable[[], None] | None = None  # of the heap or of the claims

    def count_stranded(self, nbytes: int) -> None:
        self.claimed += nbytes - self.stranded_bytes
        self.stranded_bytes = nbytes
        self.on_heap_change()


class Account:
    """One client's part of the budget.

    Its claim is what it holds, plus its reserve: room for one more command like its recent ones,
    or for one job of any plan that it has prepared. No other client can take that room.
    """

    def __init__(self, budget: Budget, quota: int, most_queued: int, allowance: int = 0) -> None:
        """`quota` bounds all but COMMANDS, which `most_queued` bounds unless one is alone.

        The first `allowance` bytes of PLANS, and of COMMANDS, are outside the budget, so that a
        client can always be heard and answered.
        """
        self.quota = quota
        self.allowance = allowance
        self.held = [0] * len(Use)
        self.claim = 0
        self.drop_caches: Callable[[], None] | None = None
        self._budget = budget
        self._most_queued = most_queued
        self._grain = allowance // 2 or 1  # COMMANDS are rounded down to it, to spare most jobs
        self._heap_bytes = 0
        self._running = 0  # commands that have all their memory, and will end by themselves
        self._one_ended = asyncio.Event()
        self._reserve = 0
        self._covered_jobs = -1  # JOBS up to this lie within the reserve, and change no claim
        self._heap_reserve = 0  # the part that is kept even when the quota is full
        self._needs_of_plans, self._heaps_of_plans = Counter[int](), Counter[int]()
        self._recent_needs = [0, 0]  # the largest in this period, and in the last
        self._period: asyncio.TimerHandle | None = None

    @property
    def used(self) -> int:
        """What counts against the quota."""
        buffers, jobs, plans, _ = self.held
        return buffers + jobs + max(0, plans - self.allowance)

    @property
    def has_running_commands(self) -> bool:
        return self._running > 0

    def has_backlog(self) -> bool:
        """Whether it has more in flight than one frame's write, job and read."""
        return self._running > 3

    def take(self, use: Use, nbytes: int, asked: int) -> None:
        """Counts `nbytes` more, or raises. Callers use a `Charge`, which gives them back."""
        self.held[use] = held = self.held[use] + nbytes
        if use is _COMMANDS:
            if held % self._grain >= nbytes:
                return
        elif use is _JOBS and held <= self._covered_jobs:
            return
        try:
            self._settle(use, nbytes, asked or nbytes)
        except ResourceExhausted:
            self.held[use] -= nbytes
            raise

    def give_back(self, use: Use, nbytes: int) -> None:
        held = self.held[use]
        self.held[use] = held - nbytes
        if use is _COMMANDS:
            if held % self._grain < nbytes:
                self._settle(use)
        elif use is not _JOBS or held > self._covered_jobs:
            self._settle(use)

    async def when_room(self, attempt: Callable[[], T], seconds: float | None = None) -> T:
        """Repeats an attempt to take memory, for as long as our own commands are in its way.

        It raises TimeoutError if that is more than `seconds`.
        """
        deadline = None if seconds is None else asyncio.get_running_loop().time() + seconds
        while True:
            try:
                return self.making_room(attempt)
            except NoRoomYet:
                self._one_ended.clear()
            async with asyncio.timeout_at(deadline):
                await self._one_ended.wait()

    def making_room(self, attempt: Callable[[], T]) -> T:
        """Makes an attempt to take memory. If it fails, our caches and recent reserve give way."""
        try:
            return attempt()
        except NoRoomYet:
            raise
        except ResourceExhausted:
            recent, self._recent_needs = self._recent_needs, [0, 0]
        if self.drop_caches:
            self.drop_caches()
        self._update_reserve()
        try:
            return attempt()
        finally:
            kept = self.used - self.held[Use.JOBS]
            room = self._budget.limit - self._budget.claimed + self.claim - kept
            pairs = zip(recent, self._recent_needs, strict=True)
            self._recent_needs = [max(min(before, room), since) for before, since in pairs]
            self._update_reserve()

    def command_started(self, need: int) -> None:
        """It holds `need` bytes of the budget, which stay reserved for a few seconds."""
        self._running += 1
        if need > self._recent_needs[0]:
            self._recent_needs[0] = need
            self._reserve, self._covered_jobs = max(self._reserve, need), -1
            if not self._period:
                self._start_period()

    def command_ended(self) -> None:
        self._running -= 1
        self._one_ended.set()

    def reserve_for_plan(self, need: PlanReserve) -> None:
        before = self._reserve, self._heap_reserve
        self._reserve, self._heap_reserve = map(max, before, need)
        try:
            self._settle(Use.PLANS, self._reserve + self._heap_reserve - sum(before), need.total)
        except ResourceExhausted:
            self._reserve, self._heap_reserve = before
            raise
        self._needs_of_plans[need.total] += 1
        self._heaps_of_plans[need.heap] += 1

    def forget_plan(self, need: PlanReserve) -> None:
        if _remove_one(self._heaps_of_plans, need.heap) and need.heap == self._heap_reserve:
            self._heap_reserve = max(self._heaps_of_plans, default=0)
        if _remove_one(self._needs_of_plans, need.total) and need.total == self._reserve:
            self._update_reserve()
        else:
            self._settle(Use.PLANS)

    def forget_recent(self) -> None:
        """Gives up the reserve for recent commands."""
        if self._period:
            self._period.cancel()
        self._recent_needs, self._period = [0, 0], None
        self._update_reserve()

    def _start_period(self) -> None:
        self._period = asyncio.get_running_loop().call_later(_RECENT_SECONDS, self._end_period)

    def _end_period(self) -> None:
        self._recent_needs, self._period = [0, self._recent_needs[0]], None
        self._update_reserve()
        if self._recent_needs[1]:
            self._start_period()

    def _update_reserve(self) -> None:
        self._reserve = max(*self._recent_needs, *self._needs_of_plans)
        self._settle(Use.PLANS)

    def _settle(self, use: Use, more: int = 0, asked: int = 0) -> None:
        """Brings the claim up to date, or raises if its `more` new bytes do not fit."""
        budget, quota, (buffers, jobs, plans, commands) = self._budget, self.quota, self.held
        commands -= commands % self._grain
        plans, commands = max(0, plans - self.allowance), max(0, commands - self.allowance)
        kept = buffers + plans
        reserve = min(self._reserve, quota - kept + self._heap_reserve)
        claim = kept + max(jobs + commands, reserve)
        if more:
            others = budget.claimed - self.claim
            may_wait = self._running > 0 and use in (Use.JOBS, Use.COMMANDS)
            if use is Use.COMMANDS:
                if may_wait and commands > self._most_queued:
                    raise NoRoomYet(f"session_jobs: {commands - more} bytes are queued already")
            elif kept + jobs > quota:
                may_wait = may_wait and kept + more <= quota
                raise _over("session_memory_bytes", asked, kept + jobs - more, quota, may_wait)
            if claim > self.claim and others + claim > budget.limit:
                room = max(self._reserve, budget.limit - others - kept) + self.allowance
                may_wait = may_wait and more <= room
                raise _over("memory_bytes", asked, budget.claimed, budget.limit, may_wait)
        covered = min(reserve - commands, quota - kept)
        self._covered_jobs = covered if jobs <= covered else -1
        growth = plans + commands - self._heap_bytes
        if growth or claim != self.claim:
            budget.claimed += claim - self.claim
            budget.heap_bytes += growth
            self.claim, self._heap_bytes = claim, plans + commands
            if growth > 0:
                budget.on_heap_change()
            if budget.on_change:
                budget.on_change()


class Charge:
    """Bytes that an account holds until the last holder lets go. Its maker is the first."""

    __slots__ = ("_holders", "account", "nbytes", "use")

    def __init__(self, account: Account, use: Use, nbytes: int = 0, asked: int = 0) -> None:
        """`asked` is the size for a refusal to name, if that was rounded up to `nbytes`."""
        self.account, self.use, self.nbytes, self._holders = account, use, 0, 1
        self.add(nbytes, asked)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def add(self, nbytes: int, asked: int = 0) -> None:
        if nbytes:
            self.account.take(self.use, nbytes, asked)
            self.nbytes += nbytes

    async def add_when_room(self, nbytes: int) -> None:
        await self.account.when_room(lambda: self.add(nbytes))

    def subtract(self, nbytes: int) -> None:
        if nbytes:
            self.nbytes -= nbytes
            self.account.give_back(self.use, nbytes)

    def retain(self) -> Self:
        """Adds a holder. A charge that has been given back starts again from nothing."""
        self._holders += 1
        return self

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.subtract(self.nbytes)


class CommandCharge(Charge):
    """The heap that one command or one Execute call holds, until its reply has left."""

    __slots__ = ("_is_running",)

    def __init__(self, account: Account) -> None:
        self.account, self.use, self.nbytes, self._holders = account, _COMMANDS, 0, 1
        self._is_running = False

    def start(self, job_bytes: int = 0) -> None:
        """Says that it will wait for no more memory, so that later commands may wait for it."""
        if not self._is_running:
            self._is_running = True
            heap = self.nbytes - self.account.allowance
            self.account.command_started(job_bytes + heap if heap > 0 else job_bytes)

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.subtract(self.nbytes)
            if self._is_running:
                self._is_running = False
                self.account.command_ended()


def _remove_one(counts: Counter[int], key: int) -> bool:
    """Says whether it was the last."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
    return key not in counts


def _over(name: str, more: int, used: int, limit: int, may_wait: bool) -> ResourceExhausted:
    kind = NoRoomYet if may_wait else ResourceExhausted
    return kind(f"{name}: {more} more bytes do not fit; {used} of {limit} are in use")
