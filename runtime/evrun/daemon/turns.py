"""Shares the event loop's time between clients.

asyncio runs everything that is ready before it looks at its sockets again, so sixty busy clients
would make every pass of the loop sixty times as long. Here they take turns, one in each pass.

A client saves up time while it rests, and the one that has saved the most goes first. Clients that
have nothing saved share the rest of the time equally.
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
_LONGEST_PAUSE_SECONDS = 0.01
# More than this is usually an accident, such as a collection or the host's own scheduling.
_MOST_COUNTED_SECONDS = 0.003
_BACKGROUND_WEIGHT = 16

_SAVED_PER_SECOND = 0.15
_MOST_SAVED = 0.024
# One rest saves little, so a burst of new or long-idle clients stays behind a steady, light one.
_MOST_SAVED_AT_ONCE = 0.005
_SAVED_BY_A_NEWCOMER = 0.002
_SAVED_TO_SKIP_THE_QUEUE = 0.012
_MOST_TURNS_FOR_SAVERS = 3  # in a row


class _Waiter(NamedTuple):
    rank: float
    order: int
    is_long: bool
    share: "Share"
    turn: asyncio.Future[None]


class Turns:
    def __init__(self) -> None:
        self.savers: list[_Waiter] = []
        self.busy: list[_Waiter] = []  # by the time that each will have had when its turn ends
        self.holder: Share | None = None
        self.spent = 0.0  # since the last turn was given
        self.now = 0.0  # the virtual time of the shares that are always busy
        self.on_work: Callable[[float], None] | None = None  # is told each charge's seconds
        self._order = itertools.count()
        self._next: asyncio.Handle | None = None
        self._pause_ends = 0.0
        self._savers_in_a_row = 0

    def join(
        self, line: list[_Waiter], rank: float, share: "Share", is_long: bool
    ) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        heapq.heappush(line, _Waiter(rank, next(self._order), is_long, share, turn))
        if isinstance(self._next, asyncio.TimerHandle):
            self._next.cancel()
            self._next = None
        self._next = self._next or loop.call_soon(self._give_next)
        return turn

    def _give_next(self) -> None:
        loop, self._next = asyncio.get_running_loop(), None
        # A job needs several passes of the loop, and must not meet long work in each of them.
        if self.spent > _LONG_SECONDS:
            self._pause_ends = monotonic() + min(self.spent, _LONGEST_PAUSE_SECONDS)
        self.spent, self.holder = 0, None
        while (self.savers or self.busy) and not self.holder:
            is_savers_turn = self._savers_in_a_row < _MOST_TURNS_FOR_SAVERS or not self.busy
            line = self.savers if self.savers and is_savers_turn else self.busy
            _, _, is_long, share, turn = line[0]
            if is_long and not turn.done() and (left := self._pause_ends - monotonic()) > 0:
                if line is self.savers or not self.savers:
                    self._next = loop.call_later(left, self._give_next)
                    return
                self._savers_in_a_row = 0
                continue
            heapq.heappop(line)
            share.leave_line()
            if not turn.done():
                self.holder = share
                turn.set_result(None)
                if line is self.busy:
                    self._savers_in_a_row, self.now = 0, max(self.now, share.virtual_seconds)
                else:
                    self._savers_in_a_row += 1
        if self.savers or self.busy:
            self._next = loop.call_soon(self._give_next)


class Share:
    """One client's part of the loop. It calls `turn` between pieces of work, inside `metered`."""

    def __init__(self, turns: Turns, is_background: bool = False) -> None:
        self.seconds = 0.0  # all that it has been charged
        self.virtual_seconds = 0.0  # what its savings did not cover
        self._turns = turns
        self._weight = _BACKGROUND_WEIGHT if is_background else 1
        self._saved = _SAVED_BY_A_NEWCOMER
        self._places = 0  # that it has in the lines; it does not rest while it has any
        self._rests_since = monotonic()
        self._resumed_at: float | None = None  # while metered code runs
        self._last_seconds = 0.0  # how long it last ran without a break

    @property
    def must_wait(self) -> bool:
        """Whether `turn` would wait. Asking is cheaper than awaiting."""
        turns = self._turns
        spent = turns.spent + (monotonic() - self._resumed_at if self._resumed_at else 0)
        if self._saved > _SAVED_TO_SKIP_THE_QUEUE:
            return spent > _MOST_COUNTED_SECONDS
        return spent > TURN_SECONDS or bool(
            turns.holder is not self and (turns.savers or turns.busy)
        )

    async def turn(self, expected_seconds: float = 0) -> None:
        """Waits until this client may go on. Work that is known to be long says how long."""
        if expected_seconds > TURN_SECONDS or self.must_wait:
            await self.next_turn(expected_seconds)

    def next_turn(self, expected_seconds: float = 0) -> asyncio.Future[None]:
        """Joins a line in any case. Metered code must await the result at once."""
        self._count_running_time()
        self._end_rest(monotonic())
        self._places += 1
        turns, expected = self._turns, max(expected_seconds, self._last_seconds)
        cost = min(expected, _MOST_COUNTED_SECONDS) * self._weight
        if self._saved > cost:
            is_long = expected_seconds > _LONG_SECONDS
            return turns.join(turns.savers, cost - self._saved, self, is_long)
        self.virtual_seconds = max(self.virtual_seconds, turns.now)
        return turns.join(turns.busy, self.virtual_seconds + cost, self, expected > _LONG_SECONDS)

    def leave_line(self) -> None:
        self._places -= 1
        self._rests_since = monotonic()

    def give_up_savings(self) -> None:
        """For work that nobody waits for."""
        self._saved, self._rests_since = 0, monotonic()

    def charge(self, seconds: float) -> None:
        """Counts work that has just been done outside `metered`, as in a callback."""
        turns, now = self._turns, monotonic()
        self._end_rest(now - seconds)
        self._rests_since, self._last_seconds = now, seconds
        self.seconds += seconds
        turns.spent += seconds
        if turns.on_work:
            turns.on_work(seconds)
        self._saved -= min(seconds, _MOST_COUNTED_SECONDS) * self._weight
        if self._saved < 0:
            if turns.busy:  # time used while nobody waits is not held against anyone later
                self.virtual_seconds -= self._saved
            self._saved = 0

    def _end_rest(self, now: float) -> None:
        if not self._places and now > self._rests_since:
            earned = min((now - self._rests_since) * _SAVED_PER_SECOND, _MOST_SAVED_AT_ONCE)
            self._saved, self._rests_since = min(self._saved + earned, _MOST_SAVED), now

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
