"""Shares the event loop's time between clients.

asyncio runs everything that is ready before it looks at its sockets again, so sixty busy clients
would make every pass of the loop sixty times as long. Here they take turns, one in each pass.
"""

import asyncio
import heapq
import itertools
import types
from collections.abc import Callable, Coroutine, Generator
from time import monotonic
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.001
_LONG_SECONDS = 0.004  # of work that could not be cut short
_LONGEST_REST_SECONDS = 0.01
# More than this is usually an accident, such as a collection or the host's own scheduling.
_MOST_COUNTED_SECONDS = 0.003
# Being idle earns this much, so that a light client's request of a few turns goes straight through.
_MOST_SAVED_SECONDS = 0.008
_NEWCOMER_SECONDS = 0.002
_BACKGROUND_WEIGHT = 16


class _Waiter(NamedTuple):
    finish: float  # in virtual time, as is `start`
    order: int
    start: float
    is_long: bool
    share: "Share"
    turn: asyncio.Future[None]


class Turns:
    """The next turn goes to the share that will have had the least time when it ends."""

    def __init__(self) -> None:
        self.waiting: list[_Waiter] = []
        self.holder: Share | None = None
        self.spent = 0.0  # since the last turn was given
        self.now = 0.0  # the virtual time of the shares that are always busy
        self.on_work: Callable[[float], None] | None = None  # is told each charge's seconds
        self._order = itertools.count()
        self._next: asyncio.Handle | None = None
        self._rest_ends = 0.0

    def join(
        self, share: "Share", start: float, finish: float, is_long: bool
    ) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        heapq.heappush(
            self.waiting, _Waiter(finish, next(self._order), start, is_long, share, turn)
        )
        if isinstance(self._next, asyncio.TimerHandle):
            self._next.cancel()
            self._next = None
        self._next = self._next or loop.call_soon(self._give_next)
        return turn

    def _give_next(self) -> None:
        loop, self._next = asyncio.get_running_loop(), None
        # A job needs several passes of the loop, and must not meet long work in each of them.
        if self.spent > _LONG_SECONDS:
            self._rest_ends = monotonic() + min(self.spent, _LONGEST_REST_SECONDS)
        self.spent, self.holder = 0, None
        while self.waiting and not self.holder:
            _, _, start, is_long, share, turn = self.waiting[0]
            if is_long and not turn.done() and (rest := self._rest_ends - monotonic()) > 0:
                self._next = loop.call_later(rest, self._give_next)
                return
            heapq.heappop(self.waiting)
            if not turn.done():
                self.holder, self.now = share, max(self.now, start)
                turn.set_result(None)
        if self.waiting:
            self._next = loop.call_soon(self._give_next)


class Share:
    """One client's part of the loop. It calls `turn` between pieces of work, inside `metered`."""

    __slots__ = ("_last_seconds", "_resumed_at", "_turns", "_virtual_seconds", "_weight", "seconds")

    def __init__(self, turns: Turns, is_background: bool = False) -> None:
        self.seconds = 0.0  # all that it has been charged
        self._turns = turns
        self._weight = _BACKGROUND_WEIGHT if is_background else 1
        self._virtual_seconds = turns.now - _NEWCOMER_SECONDS
        self._resumed_at: float | None = None  # while metered code runs
        self._last_seconds = 0.0  # how long it last ran without a break

    @property
    def must_wait(self) -> bool:
        """Whether `turn` would wait. Asking is cheaper than awaiting."""
        turns = self._turns
        running = monotonic() - self._resumed_at if self._resumed_at else 0
        is_ours = turns.holder is self or not turns.waiting
        return not is_ours or turns.spent + running > TURN_SECONDS

    @property
    def _earliest(self) -> float:
        return self._turns.now - _MOST_SAVED_SECONDS

    async def turn(self, expected_seconds: float = 0) -> None:
        """Waits until this client may go on. Work that is known to be long says how long."""
        if expected_seconds > TURN_SECONDS or self.must_wait:
            await self.next_turn(expected_seconds)

    def next_turn(self, expected_seconds: float = 0) -> asyncio.Future[None]:
        """Joins the queue in any case. Metered code must await the result at once."""
        if self._resumed_at:
            self._count_running_time()
        start = self._virtual_seconds = max(self._virtual_seconds, self._earliest)
        expected = max(expected_seconds, self._last_seconds)
        finish = start + min(expected, _MOST_COUNTED_SECONDS) * self._weight
        return self._turns.join(self, start, finish, expected > _LONG_SECONDS)

    def charge(self, seconds: float) -> None:
        """Counts work that was done outside `metered`, as in a callback."""
        turns, counted = self._turns, min(seconds, _MOST_COUNTED_SECONDS)
        weighted = counted * self._weight
        if turns.holder is not self:
            self._virtual_seconds = max(self._virtual_seconds, self._earliest)
        self._virtual_seconds += weighted
        self._last_seconds = seconds
        self.seconds += seconds
        turns.spent += seconds
        if turns.on_work:
            turns.on_work(seconds)
        # Time used while nobody waits is not held against anyone later. Otherwise time must move,
        # or new clients could starve old ones, but more slowly than the queue does.
        turns.now += counted / (2 * len(turns.waiting) + 2) if turns.waiting else weighted

    async def metered(self, work: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
        """Awaits `work(*args)`, and charges for the time that it runs, but not for its waits."""
        return await self._drive(work(*args))

    @types.coroutine
    def _drive(self, work: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        thrown: BaseException | None = None
        while True:
            self._resumed_at = monotonic()
            try:
                awaited = work.throw(thrown) if thrown else work.send(None)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                thrown = None  # its traceback would refer to this frame
                self._count_running_time()
            try:
                yield awaited
            except BaseException as error:
                thrown = error

    def _count_running_time(self) -> None:
        if self._resumed_at:
            self.charge(monotonic() - self._resumed_at)
            self._resumed_at = None
