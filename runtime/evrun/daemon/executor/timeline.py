"""Starts each piece of work once the earlier work that it conflicts with has retired."""

import asyncio
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import structlog

from evkernels.descriptor import CACHE_LINE
from evrun.daemon.executor.accesses import Access, Accesses, Node
from evrun.daemon.executor.lanes import Lanes
from evrun.daemon.memory.buffer import Buffer, Leases, View
from evrun.errors import DeviceFault, Error

T = TypeVar("T")
WorkT = TypeVar("WorkT", bound="Work[Any]")

# Work with no more than these retires at once. Any other may take several passes of the loop.
_FEW_WRITES, _FEW_LEASES = 4, 32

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
    dependents: list[Node] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    start: Callable[[Any], None] | None = None  # while it waits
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


class Timeline:
    def __init__(self) -> None:
        self._reads: dict[Buffer, Accesses] = {}
        self._writes: dict[Buffer, Accesses] = {}
        self._lanes = Lanes()
        self._accepted = 0
        self._unretired = 0
        self._idle: asyncio.Event | None = None  # made only for a drain, to spare every job

    def accept(
        self, work: WorkT, start: Callable[[WorkT], None], after: Work[Any] | None = None
    ) -> None:
        """Leases the work's buffers, and calls `start` once nothing before it conflicts.

        `start` must lead to one call of `retire`. The work waits for `after` in any case.
        """
        self._unretired += 1
        self._accepted = number = self._accepted + 1
        reads, writes, blockers = self._reads, self._writes, set[Node]()
        if after and not after.has_retired:
            blockers.add(after)
        spans, needs_check = [], False
        for table, views in ((reads, work.reads), (writes, work.writes)):
            for buffer, offset, size, _ in views:
                work.leases.add(buffer)
                if buffer.validity.quarantined or (table is reads and buffer.validity.spans):
                    needs_check = True
                if buffer.is_staging or not size:
                    continue
                end = offset + size
                if buffer.block.needs_sync:
                    # Writing back the CPU's copy of a line would undo what the device wrote to it.
                    offset, end = offset - offset % CACHE_LINE, end + -end % CACHE_LINE
                if buffer in writes:
                    writes[buffer].find_conflicts(offset, end, blockers, table is writes)
                if table is writes and buffer in reads:
                    reads[buffer].find_conflicts(offset, end, blockers, True)
                spans.append((table, buffer, offset, end))
        for blocker in blockers:  # first, so that the work never waits for its own accesses
            blocker.dependents.append(work)
        for table, buffer, offset, end in spans:
            accesses = table.get(buffer) or Accesses(table, buffer)
            work.accesses.append(accesses.add(offset, end, number, work))
        if blockers:
            work.blockers, work.start = len(blockers), start
        elif needs_check:
            self._lanes.run(_owner_of(work), self._starting(work, start))
        elif work.fails_with:
            self.retire(work, work.fails_with)
        else:
            start(work)

    def retire(self, work: Work[T], outcome: T | Error) -> None:
        """Ends the work's leases and tells its listeners. Nothing may still touch its memory."""
        if len(work.writes) > _FEW_WRITES or len(work.leases.buffers) > _FEW_LEASES:
            self._lanes.run(_owner_of(work), self._retiring(work, outcome))
        else:
            for _ in self._retiring(work, outcome):
                pass

    async def drained(self) -> None:
        while self._unretired:
            self._idle = asyncio.Event()
            await self._idle.wait()

    def _starting(self, work: WorkT, start: Callable[[WorkT], None]) -> Iterator[None]:
        unusable = None if work.fails_with else (yield from _unusable_bytes(work))
        if error := work.fails_with or unusable:  # it may have been cancelled meanwhile
            yield from self._retiring(work, error)
            return
        try:
            start(work)
        except Exception:  # the rest of the chain must still start
            _log.exception("starting failed unexpectedly")

    def _retiring(self, work: Work[T], outcome: T | Error) -> Iterator[None]:
        if isinstance(outcome, Error):
            cause = outcome.cause if isinstance(outcome, _InvalidInput) else str(outcome)
            for view in work.writes:
                buffer, offset, size, footprint = view
                if not buffer.is_staging and view not in work.reads[:1]:  # a map is in both lists
                    buffer.validity.invalidate(offset, offset + size, footprint, cause)
                    yield
        else:
            for buffer, offset, size, footprint in work.written():
                if buffer.validity.spans:
                    buffer.validity.overwritten(offset, offset + size, footprint)
                    yield
        owner, accesses, ended = _owner_of(work), work.accesses, list[Node]()
        while accesses:
            access = accesses.pop()
            if gate := access[4].remove(access):
                ended.append(gate)
            if len(accesses) > _FEW_LEASES:
                yield
        while len(work.leases.buffers) > _FEW_LEASES:
            work.leases.release_one()
            yield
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
            ended.append(work)
        if ended:
            self._lanes.run(owner, self._unblocking(ended))

    def _unblocking(self, ended: list[Node]) -> Iterator[None]:
        """Starts whatever waited only for these."""
        while ended:
            dependents = ended.pop().dependents
            dependents.reverse()
            while dependents:  # popped, so that this list keeps nothing that has retired
                dependent = dependents.pop()
                dependent.blockers -= 1
                if not dependent.blockers:
                    if not isinstance(dependent, Work):
                        ended.append(dependent)
                    elif start := dependent.start:
                        dependent.start = None
                        yield from self._starting(dependent, start)
                yield


def _owner_of(work: Work[Any]) -> object:
    """Work only ever waits for work of the same account."""
    return work.leases.buffers[0].account if work.leases.buffers else None


def _unusable_bytes(work: Work[Any]) -> Generator[None, None, Error | None]:
    for buffer, offset, size, footprint in work.reads:
        if buffer.validity.spans:
            cause = yield from buffer.validity.why_invalid(offset, offset + size, footprint)
            if cause is not None:
                return _InvalidInput(cause)
    for buffer, offset, size, _ in (*work.reads, *work.writes):
        if buffer.validity.quarantined:
            if buffer.validity.is_quarantined(offset, offset + size):
                return DeviceFault(
                    "these bytes are quarantined: a stuck device may still write to them"
                )
            yield
    return None
