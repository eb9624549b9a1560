"""Starts each piece of work once the earlier work that it conflicts with has retired."""

import asyncio
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import structlog

from evkernels.descriptor import CACHE_LINE
from evrun.daemon.executor.lanes import Lanes
from evrun.daemon.memory.accesses import Access, Node, wait_for
from evrun.daemon.memory.buffer import Buffer, View, end_leases, lease
from evrun.errors import DeviceFault, Error

T = TypeVar("T")
WorkT = TypeVar("WorkT", bound="Work[Any]")

# Work with no more than these is dealt with at once. Any other may take several passes of the loop.
_FEW_WRITES, _FEW_LEASES = 4, 32

_log = structlog.get_logger()


class Work(Generic[T]):
    """A job or a copy. It holds leases from its acceptance until `Timeline.retire`."""

    __slots__ = (
        "accesses",
        "blockers",
        "buffers",
        "dependents",
        "fails_with",
        "listeners",
        "outcome",
        "reads",
        "start",
        "writes",
    )

    runs_on_device: ClassVar[bool] = False
    outcome: T | Error  # set when it retires
    start: Callable[[Any], None] | None  # from its acceptance until it has started

    def __init__(
        self,
        reads: Sequence[View],
        writes: Sequence[View],
        fails_with: Error | None = None,
        buffers: Sequence[Buffer] = (),
    ) -> None:
        """It leases `buffers`, which are by default those of its views."""
        self.reads, self.writes, self.buffers = reads, writes, buffers
        # Once set, the work keeps its place in the order, but fails there instead of starting.
        self.fails_with = fails_with
        self.listeners: list[Callable[[], object]] | None = []  # None once retired
        self.blockers = 0  # how many pieces of earlier work it waits for
        self.dependents: list[Node] = []
        self.accesses: list[Access] = []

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

    def successor(self) -> "Work[Any] | None":
        """Work that waits for this alone, and is sure to start if this succeeds."""
        if not self.dependents or len(self.writes) > _FEW_WRITES or len(self.buffers) > _FEW_LEASES:
            return None  # wide work retires slowly, and its successor must not retire first
        work = self.dependents[0]
        return work if isinstance(work, Work) and work.blockers == 1 and _is_sound(work) else None

    def let_successor_go(self) -> None:
        """Says that the successor has been started by other means, to run once this has."""
        successor = self.dependents.pop(0)
        assert isinstance(successor, Work)
        successor.blockers, successor.start = 0, None

    def wind_up(self) -> None:
        """Does what its listeners need not wait for, once they have been called."""


class _InvalidInput(DeviceFault):
    def __init__(self, cause: str) -> None:
        super().__init__(f"this is the output of a job that did not succeed ({cause})")
        self.cause = cause


class Timeline:
    def __init__(self) -> None:
        self._lanes = Lanes()
        # The latest work of each owner whose lane has yet to give it its place in the order.
        self._unplaced: dict[object, Work[Any]] = {}
        # The latest work is listed in its buffers only if other work comes before it retires.
        self._unlisted: Work[Any] | None = None
        self._is_handing_over = False
        self._listed = 0
        self._unretired = 0
        self._idle: asyncio.Event | None = None  # made only for a drain, to spare every job

    def accept(
        self, work: WorkT, start: Callable[[WorkT], None], after: Work[Any] | None = None
    ) -> None:
        """Leases the work's buffers, and calls `start` once nothing before it conflicts.

        `start` must lead to one call of `retire`. The work waits for `after` in any case.
        """
        self._unretired += 1
        work.start, writes = start, work.writes
        if not (buffers := work.buffers):
            buffers = work.buffers = [view.buffer for view in (*work.reads, *writes)]
        lease(buffers)
        if latest := self._unlisted:
            if latest.writes is writes and latest.reads is work.reads and _is_serial(work, after):
                # Whatever conflicts with the earlier one will wait for this, which ends later.
                latest.dependents.append(work)
                work.blockers, self._unlisted = 1, work
                return
            self._unlisted = None
            for _ in self._listing(latest):
                pass
        if len(buffers) > _FEW_LEASES or (self._unplaced and _owner_of(work) in self._unplaced):
            self._unplaced[owner := _owner_of(work)] = work
            self._lanes.run(owner, self._placing_in_turn(work, after))
            return
        self._unlisted = work
        for buffer in buffers:
            if after or buffer.writes.count or buffer.reads.count:
                for _ in _finding_blockers(work, after):
                    pass
                break
        if not work.blockers:
            self._start(work)

    def retire(self, work: Work[T], outcome: T | Error) -> None:
        """Ends the work's leases and tells its listeners. Nothing may still touch its memory."""
        if len(work.writes) > _FEW_WRITES or len(work.buffers) > _FEW_LEASES:
            self._lanes.run(_owner_of(work), self._retiring(work, outcome))
            return
        has_failed = isinstance(outcome, Error)
        for view in work.writes:
            if has_failed or view.buffer.validity.spans:
                for _ in _marking_outputs(work, outcome):
                    pass
                break
        self._end(work, outcome, [], may_answer_late=work.runs_on_device and not has_failed)

    async def drained(self) -> None:
        while self._unretired:
            self._idle = asyncio.Event()
            await self._idle.wait()

    def _listing(self, work: Work[Any]) -> Iterator[None]:
        """Lets later work find it."""
        self._listed = number = self._listed + 1
        for buffer, start, end, is_write in _spans_of(work):
            accesses = buffer.writes if is_write else buffer.reads
            work.accesses.append(accesses.add(start, end, number, work))
            yield

    def _placing_in_turn(self, work: Work[Any], after: Work[Any] | None) -> Iterator[None]:
        work.blockers = 1  # so that nothing starts it meanwhile
        yield from _finding_blockers(work, after)
        yield from self._listing(work)  # only now, so that it never waits for itself
        work.blockers -= 1
        if self._unplaced[owner := _owner_of(work)] is work:
            del self._unplaced[owner]
        if not work.blockers:
            yield from self._starting(work)
        yield

    def _start(self, work: Work[Any]) -> None:
        """The usual case has nothing to check, and is spared the lane."""
        if (start := work.start) and _is_sound(work):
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
        yield from _marking_outputs(work, outcome)
        ended: list[Node] = []
        while len(work.accesses) > _FEW_LEASES:
            _remove_access(work, ended)
            yield
        work.buffers = buffers = list(work.buffers)
        while len(buffers) > _FEW_LEASES:
            end_leases([buffers.pop()])
            yield
        self._end(work, outcome, ended, may_answer_late=False)

    def _end(
        self, work: Work[T], outcome: T | Error, ended: list[Node], may_answer_late: bool
    ) -> None:
        """`ended` has the gates that the work has opened so far."""
        if work is self._unlisted:
            self._unlisted = None
        while work.accesses:
            _remove_access(work, ended)
        end_leases(work.buffers)  # first, so that a woken caller can reuse the buffers
        listeners, work.listeners, work.outcome = work.listeners, None, outcome
        if may_answer_late and work.dependents and not ended:
            self._hand_over(work, to_a_job=True)  # so that the device works while we answer
        for listener in listeners or ():
            try:
                listener()
            except Exception:  # one session's trouble must not stop the queue
                _log.exception("answering failed unexpectedly")
        work.wind_up()

        self._unretired -= 1
        if self._idle and not self._unretired:
            self._idle.set()
        if work.dependents:
            ended.append(work)
        if ended and not (len(ended) == 1 and self._hand_over(ended[0], to_a_job=False)):
            self._lanes.run(_owner_of(work), self._unblocking(ended))
        work.buffers = ()

    def _hand_over(self, ended: Node, to_a_job: bool) -> bool:
        """Starts the next work of a pipeline at once. False if there is more to it than that."""
        dependents = ended.dependents
        if self._is_handing_over or self._lanes.is_running or len(dependents) != 1:
            return False
        work = dependents[0]
        if not isinstance(work, Work) or (
            to_a_job and (work.fails_with or not work.runs_on_device)
        ):
            return False
        dependents.clear()
        work.blockers -= 1
        if not work.blockers:
            self._is_handing_over = True
            try:
                self._start(work)
            except Exception:  # the work before it must still be answered
                _log.exception("starting failed unexpectedly")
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
    return work.buffers[0].account if work.buffers else None


def _is_sound(work: Work[Any]) -> bool:
    """Whether it is quick to see that nothing stops it from starting in its turn."""
    if work.fails_with or len(work.buffers) > _FEW_LEASES:
        return False
    for buffer in work.buffers:
        if buffer.validity.spans or buffer.validity.quarantined:
            return False
    return True


def _is_serial(work: Work[Any], after: Work[Any] | None) -> bool:
    """Whether it conflicts with a repeat of itself, and has nothing else to wait for."""
    if after or not work.writes:
        return False
    first = work.writes[0]
    return first.size > 0 and not first.buffer.is_staging


def _spans_of(work: Work[Any]) -> Iterator[tuple[Buffer, int, int, bool]]:
    """The buffer, start and end of each access that must keep its order, and whether it writes."""
    for is_write, views in ((False, work.reads), (True, work.writes)):
        for buffer, start, size, _ in views:
            if size and not buffer.is_staging:
                end = start + size
                if buffer.block.needs_sync:
                    # Writing back the CPU's copy of a line would undo what the device wrote to it.
                    yield buffer, start - start % CACHE_LINE, end + -end % CACHE_LINE, is_write
                else:
                    yield buffer, start, end, is_write


def _finding_blockers(work: Work[Any], after: Work[Any] | None) -> Iterator[None]:
    found: set[Node] = set()
    if after and not after.has_retired:
        wait_for(after, work, found)
    for buffer, start, end, is_write in _spans_of(work):
        if buffer.writes.count:
            buffer.writes.make_wait(work, start, end, found, is_write)
        if is_write and buffer.reads.count:
            buffer.reads.make_wait(work, start, end, found, is_write)
        yield


def _remove_access(work: Work[Any], ended: list[Node]) -> None:
    access = work.accesses.pop()
    if gate := access[4].remove(access):
        ended.append(gate)


def _marking_outputs(work: Work[T], outcome: T | Error) -> Iterator[None]:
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
