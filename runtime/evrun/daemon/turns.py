"""Shares the event loop's time between clients.

asyncio runs everything that is ready before it looks at its sockets again, so sixty busy clients
would make every pass of the loop sixty times as long. Here they take turns, one in each pass.

There are two lines. In the fair one, all clients get equal time. That is too little for a camera
among sixty floods, so a client saves up time while it rests, and spends it in the quick line, where
the one with the most goes first. Last in that line come those with no savings that ask for little.
"""

import asyncio
import heapq
import itertools
import types
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, object]]

TURN_SECONDS = 0.001
_LONG_SECONDS = 0.004  # of work that could not be cut short
_LONGEST_PAUSE_SECONDS = 0.01
# More than this is usually an accident, such as a collection or the host's own scheduling.
_MOST_COUNTED_SECONDS = 0.003
_MOST_OWED_SECONDS = 0.003
_BACKGROUND_WEIGHT = 16

_SAVED_PER_SECOND = 0.15
_MOST_SAVED = 0.25
# One rest saves little, so a burst of new or long-idle clients stays behind a steady, light one.
_MOST_SAVED_AT_ONCE = 0.005
_SAVED_BY_A_NEWCOMER = 0.002
_SAVED_TO_SKIP_THE_QUEUE = 0.05
_LEAD_PER_SAVED_SECOND = 10  # it stands in the quick line as if it had come that much earlier
_BACKLOG_WEIGHT = 4  # so that the start of a flood soon uses up what it saved before
_MOST_QUICK_TURNS = 3  # in a row


@dataclass(slots=True, eq=False)
class _Waiter:
    share: "Share"
    turn: asyncio.Future[None]
    is_long: bool
    has_left: bool = False  # it may still be in the other line


_Line = list[tuple[float, int, _Waiter]]


class _Origin:
    """The savings of a process or a host, so that a flood from many clients is still one."""

    def __init__(self) -> None:
        self.saved, self._counted_at = 0.0, monotonic()

    def spend(self, seconds: float, now: float) -> None:
        saved = self.saved + (now - self._counted_at) * _SAVED_PER_SECOND
        saved = (saved if saved < _MOST_SAVED else _MOST_SAVED) - seconds
        self.saved, self._counted_at = saved if saved > 0 else 0, now


class Turns:
    def __init__(self) -> None:
        self.waiting = 0
        self.holder: Share | None = None
        self.spent = 0.0  # since the last turn was given
        self.now = 0.0  # the virtual time of the shares that are always busy
        self.on_work: Callable[[float], None] | None = None  # is told each charge's seconds
        self.origins = weakref.WeakValueDictionary[str, _Origin]()
        self._quick: _Line = []
        self._fair: _Line = []
        self._order = itertools.count()
        self._next: asyncio.Handle | None = None
        self._pause_ends = 0.0
        self._quick_in_a_row = 0

    def join(
        self, share: "Share", fair_rank: float, quick_rank: float | None, is_long: bool
    ) -> asyncio.Future[None]:
        loop, order = asyncio.get_running_loop(), next(self._order)
        waiter = _Waiter(share, loop.create_future(), is_long)
        self.waiting += 1
        for line, rank in (self._fair, fair_rank), (self._quick, quick_rank):
            if len(line) > 2 * self.waiting:
                line[:] = sorted(entry for entry in line if not entry[-1].has_left)
            if rank is not None:
                heapq.heappush(line, (rank, order, waiter))
        if isinstance(self._next, asyncio.TimerHandle):
            self._next.cancel()
            self._next = None
        self._next = self._next or loop.call_soon(self._give_next)
        return waiter.turn

    def count_from_next_pass(self) -> None:
        """Or small pieces of work would add up, until one waited for nobody."""
        self._next = self._next or asyncio.get_running_loop().call_soon(self._give_next)

    def _give_next(self) -> None:
        loop, self._next = asyncio.get_running_loop(), None
        # A job needs several passes of the loop, and must not meet long work in each of them.
        if self.spent > _LONG_SECONDS:
            self._pause_ends = monotonic() + min(self.spent, _LONGEST_PAUSE_SECONDS)
        self.spent, self.holder = 0, None
        if not (fair := self._first_in(self._fair)):
            self._quick.clear()
            return
        quick, pause = self._first_in(self._quick), self._pause_ends - monotonic()
        if quick and (self._quick_in_a_row < _MOST_QUICK_TURNS or (fair.is_long and pause > 0)):
            chosen, self._quick_in_a_row = quick, self._quick_in_a_row + 1
        else:
            chosen, self._quick_in_a_row = fair, 0
            self.now = max(self.now, fair.share.virtual_seconds)
        if chosen.is_long and pause > 0:
            self._next = loop.call_later(pause, self._give_next)
            return
        self._leave(chosen)
        self.holder = chosen.share
        chosen.turn.set_result(None)
        if self.waiting:
            self._next = loop.call_soon(self._give_next)

    def _first_in(self, line: _Line) -> _Waiter | None:
        while line and line[0][-1].turn.done():
            self._leave(heapq.heappop(line)[-1])
        return line[0][-1] if line else None

    def _leave(self, waiter: _Waiter) -> None:
        if not waiter.has_left:
            waiter.has_left = True
            self.waiting -= 1
            waiter.share.leave_line()


class Share:
    """One client's part of the loop. It calls `turn` between pieces of work, inside `metered`."""

    def __init__(
        self,
        turns: Turns,
        is_background: bool = False,
        has_backlog: Callable[[], bool] = bool,
        origin: str = "",
    ) -> None:
        self.seconds = 0.0  # all that it has been charged
        self.virtual_seconds = 0.0  # its place in the fair line
        self._turns = turns
        self._is_background, self._has_backlog = is_background, has_backlog
        self._weight = _BACKGROUND_WEIGHT if is_background else 1
        self._saved = _SAVED_BY_A_NEWCOMER
        self._origin = turns.origins.setdefault(origin, _Origin()) if origin else _Origin()
        self._places = 0  # that it has in the lines; it does not rest while it has any
        self._rests_since = monotonic()
        self._resumed_at: float | None = None  # while metered code runs
        self._last_seconds = 0.0  # how long it last ran without a break

    @property
    def must_wait(self) -> bool:
        """Whether `turn` would wait. Asking is cheaper than awaiting."""
        turns = self._turns
        running = monotonic() - self._resumed_at if self._resumed_at else 0
        if self._saved > _SAVED_TO_SKIP_THE_QUEUE and self._origin.saved > _SAVED_TO_SKIP_THE_QUEUE:
            return running > TURN_SECONDS or turns.spent > _MOST_COUNTED_SECONDS
        return turns.spent + running > TURN_SECONDS or (
            turns.waiting > 0 and turns.holder is not self
        )

    async def turn(self, expected_seconds: float = 0) -> None:
        """Waits until this client may go on. Work that is known to be long says how long."""
        if expected_seconds > TURN_SECONDS or self.must_wait:
            await self.next_turn(expected_seconds)

    def next_turn(self, expected_seconds: float = 0) -> asyncio.Future[None]:
        """Joins the lines in any case. Metered code must await the result at once."""
        self._count_running_time()
        self._end_rest(now := monotonic())
        self._places += 1
        turns, expected = self._turns, max(expected_seconds, self._last_seconds)
        cost = min(expected, _MOST_COUNTED_SECONDS) * self._weight
        self.virtual_seconds = max(self.virtual_seconds, turns.now)
        fair_rank = self.virtual_seconds + cost
        quick_rank: float | None = now - _LEAD_PER_SAVED_SECOND * (self._saved + self._origin.saved)
        if self._saved > cost:
            expected = expected_seconds  # so that an accident does not make it wait for a pause
        elif cost >= TURN_SECONDS or self._is_background or self._has_backlog():
            quick_rank = None
        return turns.join(self, fair_rank, quick_rank, expected > _LONG_SECONDS)

    def leave_line(self) -> None:
        self._places -= 1
        self._rests_since = monotonic()

    def start_like(self, other: "Share") -> None:
        """For a new share whose client has a history, so that it is not taken for a newcomer."""
        self._saved = max(self._saved, min(other._saved, _SAVED_TO_SKIP_THE_QUEUE))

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
        counted = seconds if seconds < _MOST_COUNTED_SECONDS else _MOST_COUNTED_SECONDS
        cost = counted * self._weight
        self._origin.spend(cost, now)
        # Time used while nobody waits is not held against anyone later.
        if cost > self._saved and turns.waiting:
            most = turns.now + _MOST_OWED_SECONDS * self._weight
            self.virtual_seconds = min(self.virtual_seconds + cost - self._saved, most)
        left = self._saved - cost * (_BACKLOG_WEIGHT if self._has_backlog() else 1)
        self._saved = left if left > 0 else 0

    def _end_rest(self, now: float) -> None:
        if not self._places and now > self._rests_since and not self._has_backlog():
            earned = min((now - self._rests_since) * _SAVED_PER_SECOND, _MOST_SAVED_AT_ONCE)
            self._saved, self._rests_since = min(self._saved + earned, _MOST_SAVED), now

    async def metered(self, work: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
        """Awaits `work(*args)`, and charges for the time that it runs, but not for its waits."""
        return await self._drive(work(*args))

    async def until_one_ends(self, works: Iterable[Work]) -> None:
        """Runs them side by side, metered, and then cancels the rest. Raises any one's error."""
        tasks = [asyncio.create_task(self.metered(work)) for work in works]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        del tasks, task, outcomes  # an error and this frame would be a cycle, which keeps all
        try:
            if errors:
                raise errors[0]
        finally:
            errors.clear()

    def metered_call(self, work: Callable[[], T]) -> T:
        """The same for a callback, which stops early if it `must_wait`."""
        self._resumed_at = monotonic()
        try:
            return work()
        finally:
            self._count_running_time()
            if self._turns.spent > TURN_SECONDS / 2:
                self._turns.count_from_next_pass()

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
