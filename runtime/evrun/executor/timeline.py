"""Starts each piece of work once the earlier work that it conflicts with has retired."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from evrun.errors import DeviceFault, Error
from evrun.memory.buffer import Buffer, Leases, View

T = TypeVar("T")


class Work(Generic[T]):
    """A job or a copy. It holds leases from its acceptance until `Timeline.retire`."""

    def __init__(self, reads: Sequence[View], writes: Sequence[View]) -> None:
        self.reads = reads
        self.writes = writes
        self.leases = Leases()
        self.outcome: asyncio.Future[T | Error] = asyncio.get_running_loop().create_future()
        # Once set, the work keeps its place in the order, but fails there instead of starting.
        self.doom: Error | None = None
        self.blockers = 0
        self.dependents: list[tuple[Work[Any], Callable[[], None]]] = []


class _InvalidInput(DeviceFault):
    def __init__(self, cause: str) -> None:
        super().__init__(f"this is the output of a job that did not succeed ({cause})")
        self.cause = cause


_Pending = dict[tuple[Work[Any], View], None]


class Timeline:
    def __init__(self) -> None:
        self._reads: dict[Buffer, _Pending] = {}
        self._writes: dict[Buffer, _Pending] = {}
        self._ready: deque[tuple[Work[Any], Callable[[], None]]] = deque()
        self._starting = False
        self._unretired = 0
        self.idle = asyncio.Event()
        self.idle.set()

    def accept(self, work: Work[Any], start: Callable[[], None]) -> None:
        """`start` must lead to one call of `retire`."""
        self._unretired += 1
        self.idle.clear()
        blockers: set[Work[Any]] = set()
        for view in work.reads:
            if view.buffer in self._writes:
                _conflicts(self._writes[view.buffer], view, blockers, supersede=False)
        for view in work.writes:
            for accesses in (self._writes, self._reads):
                if view.buffer in accesses:
                    _conflicts(accesses[view.buffer], view, blockers, supersede=True)
        for accesses, views in ((self._reads, work.reads), (self._writes, work.writes)):
            for view in views:
                work.leases.add(view.buffer)
                if not view.buffer.is_staging:
                    accesses.setdefault(view.buffer, {})[work, view] = None
        work.blockers = len(blockers)
        for blocker in blockers:
            blocker.dependents.append((work, start))
        if not blockers:
            self._ready.append((work, start))
            self._start_ready()

    def retire(self, work: Work[T], outcome: T | Error) -> None:
        """The one place that ends leases. Nothing may still be touching the work's memory."""
        for view in work.writes:
            if view.buffer.is_staging or view in work.reads:  # a map only waits as a write does
                continue
            if isinstance(outcome, Error):
                cause = outcome.cause if isinstance(outcome, _InvalidInput) else str(outcome)
                view.buffer.validity.invalidate(view.offset, view.end, cause)
            else:
                view.buffer.validity.overwritten(view.offset, view.end)
        for accesses, views in ((self._reads, work.reads), (self._writes, work.writes)):
            for view in views:
                if (pending := accesses.get(view.buffer)) is not None:
                    pending.pop((work, view), None)
                    if not pending:
                        del accesses[view.buffer]
        work.leases.release()  # first, so that a woken caller can reuse the buffers
        if not work.outcome.cancelled():
            work.outcome.set_result(outcome)

        self._unretired -= 1
        if not self._unretired:
            self.idle.set()
        for dependent, start in work.dependents:
            dependent.blockers -= 1
            if not dependent.blockers:
                self._ready.append((dependent, start))
        work.dependents.clear()
        self._start_ready()

    def _start_ready(self) -> None:
        # Work may retire as it starts; a loop keeps a long chain of that off the stack.
        if self._starting:
            return
        self._starting = True
        try:
            while self._ready:
                work, start = self._ready.popleft()
                if error := work.doom or _unusable_bytes(work):
                    self.retire(work, error)
                else:
                    start()
        finally:
            self._starting = False


def _conflicts(pending: _Pending, view: View, found: set[Work[Any]], supersede: bool) -> None:
    for work, other in list(pending):
        if view.overlaps(other):
            found.add(work)
            # Whoever conflicts with a span that this write covers will wait for this write.
            if supersede and view.offset <= other.offset and other.end <= view.end:
                del pending[work, other]


def _unusable_bytes(work: Work[Any]) -> Error | None:
    for buffer, offset, size in work.reads:
        for span in buffer.validity.invalid_within(offset, offset + size):
            return _InvalidInput(span.cause)
    for buffer, offset, size in (*work.reads, *work.writes):
        if buffer.validity.quarantined and buffer.validity.is_quarantined(offset, offset + size):
            return DeviceFault(
                "these bytes are quarantined: a stuck device may still write to them"
            )
    return None
