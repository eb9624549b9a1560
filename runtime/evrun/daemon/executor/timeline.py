"""Starts each piece of work once the earlier work that it conflicts with has retired."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import structlog

from evrun.daemon.memory.buffer import Buffer, Leases, View
from evrun.errors import DeviceFault, Error

T = TypeVar("T")
WorkT = TypeVar("WorkT", bound="Work[Any]")

_log = structlog.get_logger()


@dataclass(slots=True, eq=False, repr=False)
class Work(Generic[T]):
    """A job or a copy. It holds leases from its acceptance until `Timeline.retire`."""

    reads: Sequence[View]
    writes: Sequence[View]
    # Once set, the work keeps its place in the order, but fails there instead of starting.
    fails_with: Error | None = None
    leases: Leases = field(default_factory=Leases)
    listeners: list[Callable[[], object]] | None = field(default_factory=list)  # None once retired
    blockers: int = 0  # how many pieces of earlier work it waits for
    dependents: list[tuple["Work[Any]", Callable[[Any], None]]] = field(default_factory=list)
    outcome: T | Error = field(init=False)  # set when it retires

    @property
    def has_retired(self) -> bool:
        return self.listeners is None

    def written(self) -> Sequence[View]:
        """The views that become valid if the work succeeds."""
        return self.writes

    def when_retired(self, listener: Callable[[], object]) -> None:
        """Calls the listener when the work retires, or at once if it already has."""
        if self.listeners is None:
            listener()
        else:
            self.listeners.append(listener)

    def result(self) -> T:
        if isinstance(self.outcome, Error):
            raise self.outcome.with_traceback(None)
        return self.outcome


class _InvalidInput(DeviceFault):
    def __init__(self, cause: str) -> None:
        super().__init__(f"this is the output of a job that did not succeed ({cause})")
        self.cause = cause


_Pending = dict[tuple[Work[Any], View], None]


class Timeline:
    def __init__(self) -> None:
        self._reads: dict[Buffer, _Pending] = {}
        self._writes: dict[Buffer, _Pending] = {}
        self._ready: deque[tuple[Work[Any], Callable[[Any], None]]] = deque()
        self._starting = False
        self._unretired = 0
        self._idle: asyncio.Event | None = None  # made only for a drain, to spare every job

    def accept(
        self, work: WorkT, start: Callable[[WorkT], None], after: Work[Any] | None = None
    ) -> None:
        """Leases the work's buffers, and calls `start` once nothing before it conflicts.

        `start` must lead to one call of `retire`. The work waits for `after` in any case.
        """
        self._unretired += 1
        reads, writes, blockers = self._reads, self._writes, set[Work[Any]]()
        if after and not after.has_retired:
            blockers.add(after)
        for view in work.reads:
            if view.buffer in writes:
                _conflicts(writes[view.buffer], view, blockers, supersede=False)
        for view in work.writes:
            if view.buffer in writes:
                _conflicts(writes[view.buffer], view, blockers, supersede=True)
            if view.buffer in reads:
                _conflicts(reads[view.buffer], view, blockers, supersede=True)
        for accesses, views in ((reads, work.reads), (writes, work.writes)):
            for view in views:
                work.leases.add(buffer := view.buffer)
                if not buffer.is_staging:
                    accesses.setdefault(buffer, {})[work, view] = None
        if blockers:
            work.blockers = len(blockers)
            for blocker in blockers:
                blocker.dependents.append((work, start))
        else:
            self._ready.append((work, start))
            self._start_ready()

    def retire(self, work: Work[T], outcome: T | Error) -> None:
        """Ends the work's leases and tells its listeners. Nothing may still touch its memory."""
        for view in work.writes if isinstance(outcome, Error) else work.written():
            buffer, offset, size, footprint = view
            if not isinstance(outcome, Error):
                buffer.validity.overwritten(offset, offset + size, footprint)
            elif not buffer.is_staging and view not in work.reads:  # a map is in both lists
                cause = outcome.cause if isinstance(outcome, _InvalidInput) else str(outcome)
                buffer.validity.invalidate(offset, offset + size, footprint, cause)
        for accesses, views in ((self._reads, work.reads), (self._writes, work.writes)):
            for view in views:
                if (pending := accesses.get(view.buffer)) is not None:
                    pending.pop((work, view), None)
                    if not pending:
                        del accesses[view.buffer]
        work.leases.release()  # first, so that a woken caller can reuse the buffers
        listeners, work.listeners, work.outcome = work.listeners, None, outcome
        for listener in listeners or ():
            try:
                listener()
            except Exception:  # one session's trouble must not stop the queue
                _log.exception("answering failed unexpectedly")

        self._unretired -= 1
        if self._idle and not self._unretired:
            self._idle.set()
        if work.dependents:
            for dependent, start in work.dependents:
                dependent.blockers -= 1
                if not dependent.blockers:
                    self._ready.append((dependent, start))
            work.dependents.clear()
            self._start_ready()

    async def drained(self) -> None:
        while self._unretired:
            self._idle = asyncio.Event()
            await self._idle.wait()

    def _start_ready(self) -> None:
        # Work may retire as it starts; a loop keeps a long chain of that off the stack.
        if self._starting:
            return
        self._starting = True
        try:
            while self._ready:
                work, start = self._ready.popleft()
                if error := work.fails_with or _unusable_bytes(work):
                    self.retire(work, error)
                else:
                    start(work)
        finally:
            self._starting = False


def _conflicts(pending: _Pending, view: View, found: set[Work[Any]], supersede: bool) -> None:
    conflicts = view.shares_a_line if view.buffer.block.needs_sync else view.overlaps
    for work, other in list(pending):
        if conflicts(other):
            found.add(work)
            # Whoever conflicts with a span that this write covers will wait for this write.
            if supersede and view.offset <= other.offset and other.end <= view.end:
                del pending[work, other]


def _unusable_bytes(work: Work[Any]) -> Error | None:
    for buffer, offset, size, footprint in work.reads:
        if (cause := buffer.validity.why_invalid(offset, offset + size, footprint)) is not None:
            return _InvalidInput(cause)
    for buffer, offset, size, _ in (*work.reads, *work.writes):
        if buffer.validity.quarantined and buffer.validity.is_quarantined(offset, offset + size):
            return DeviceFault(
                "these bytes are quarantined: a stuck device may still write to them"
            )
    return None
