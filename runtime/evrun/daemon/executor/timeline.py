"""Starts each piece of work once the earlier work that it conflicts with has retired."""

import asyncio
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import structlog

from evkernels.descriptor import CACHE_LINE
from evrun.daemon.executor.lanes import Lanes
from evrun.daemon.memory.accesses import Access, Node, wait_for
from evrun.daemon.memory.buffer import Leases, View
from evrun.errors import DeviceFault, Error

T = TypeVar("T")
WorkT = TypeVar("WorkT", bound="Work[Any]")

# Work with no more than these is dealt with at once. Any other may take several passes of the loop.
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
    start: Callable[[Any], None] | None = None  # until it is called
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
        self._lanes = Lanes()
        # The latest work of each owner whose lane has yet to give it its place in the order.
        self._unplaced: dict[object, Work[Any]] = {}
        self._is_handing_over = False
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
        work.start, leases = start, work.leases
        for view in work.reads:
            leases.add(view.buffer)
        for view in work.writes:
            leases.add(view.buffer)
        if len(leases.buffers) > _FEW_LEASES or (
            self._unplaced and _owner_of(work) in self._unplaced
        ):
            self._unplaced[owner := _owner_of(work)] = work
            self._lanes.run(owner, self._placing_in_turn(work, after))
            return
        for _ in self._placing(work, after):
            pass
        if not work.blockers:
            self._start(work)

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

    def _placing(self, work: Work[Any], after: Work[Any] | None) -> Iterator[None]:
        self._accepted = number = self._accepted + 1
        work.blockers = 1  # so that nothing starts it meanwhile
        found: set[Node] = set()
        spans = []
        is_long = len(work.leases.buffers) > _FEW_LEASES
        if after and not after.has_retired:
            wait_for(after, work, found)
        for is_write, views in ((False, work.reads), (True, work.writes)):
            for buffer, offset, size, _ in views:
                if buffer.is_staging or not size:
                    continue
                start, end = offset, offset + size
                if buffer.block.needs_sync:
                    # Writing back the CPU's copy of a line would undo what the device wrote to it.
                    start, end = start - start % CACHE_LINE, end + -end % CACHE_LINE
                if buffer.writes.count:
                    buffer.writes.make_wait(work, start, end, found, is_write)
                if is_write and buffer.reads.count:
                    buffer.reads.make_wait(work, start, end, found, is_write)
                spans.append((buffer.writes if is_write else buffer.reads, start, end))
                if is_long:
                    yield
        for accesses, start, end in spans:  # only now, so that it never waits for itself
            work.accesses.append(accesses.add(start, end, number, work))
            if is_long:
                yield
        work.blockers -= 1

    def _placing_in_turn(self, work: Work[Any], after: Work[Any] | None) -> Iterator[None]:
        yield from self._placing(work, after)
        if self._unplaced[owner := _owner_of(work)] is work:
            del self._unplaced[owner]
        if not work.blockers:
            yield from self._starting(work)
        yield

    def _start(self, work: Work[Any]) -> None:
        """The usual case has nothing to check, and is spared the lane."""
        buffers, start = work.leases.buffers, work.start
        is_usual = len(buffers) <= _FEW_LEASES and not work.fails_with
        for buffer in buffers if is_usual else ():
            if buffer.validity.spans or buffer.validity.quarantined:
                is_usual = False
        if is_usual and start:
            work.start = None
            start(work)
        else:
            self._lanes.run(_owner_of(work), self._starting(work))

    def _starting(self, work: Work[Any]) -> Iterator[None]:
        start, work.start = work.start, None
        assert start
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
        owner, accesses = _owner_of(work), work.accesses
        ended: list[Node] = []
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
        if ended and not self._hand_over(ended):
            self._lanes.run(owner, self._unblocking(ended))

    def _hand_over(self, ended: list[Node]) -> bool:
        """Starts the next job of a pipeline at once. False if there is more to it than that."""
        dependents = ended[0].dependents
        if self._is_handing_over or self._lanes.is_running or len(ended) + len(dependents) != 2:
            return False
        if not isinstance(work := dependents[0], Work):
            return False
        dependents.clear()
        work.blockers -= 1
        if not work.blockers:
            self._is_handing_over = True
            try:
                self._start(work)
            finally:
                self._is_handing_over = False
        return True

    def _unblocking(self, ended: list[Node]) -> Iterator[None]:
        """Starts whatever waited only for these."""
        while ended:
            dependents = ended.pop().dependents
            dependents.reverse()
            while dependents:  # popped, so that this list keeps nothing that has retired
                dependent = dependents.pop()
                dependent.blockers -= 1
                if not dependent.blockers:
                    if isinstance(dependent, Work):
                        yield from self._starting(dependent)
                    else:
                        ended.append(dependent)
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
