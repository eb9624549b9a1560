"""Tracks which bytes of a buffer are invalid, because the job that should have written them failed.

Calling valid bytes invalid is safe; the reverse is not. So tensors with holes are taken to share
bytes wherever their spans do, unless it is quick to show that they share none.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from evkernels.spec import TensorSpec, byte_strides
from evrun.daemon.memory.budget import Charge
from evrun.errors import ResourceExhausted

MAX_SPANS = 256
_MAX_REWRITTEN = 1024
_MAX_OVERLAP_WORK = 100  # the candidates that NumPy's solver may try
_COMPARISONS_PER_PART = 8

# Upper bounds on Python's objects, which a test compares with the truth.
_SPAN_BYTES = 248
FOOTPRINT_BYTES = 1280
PREPAID_BYTES = 640  # a buffer's record includes this, so that it can always keep one span
_SHORT_CAUSE = 64  # characters, which fit in that

_start_of = itemgetter(0)


class StridedFootprint(NamedTuple):
    """The bytes of a tensor that has holes."""

    offset: int
    spec: TensorSpec


class JoinedFootprint:
    """The bytes of several tensors that are read as one span. It is hashed by identity."""

    __slots__ = ("parts",)

    def __init__(self, parts: Iterable["Part"]) -> None:
        self.parts = sorted([part for part in parts if part[0] < part[1]], key=_start_of)


# Which bytes of a span belong to tensors. None means all of them.
Footprint = StridedFootprint | JoinedFootprint | None
Part = tuple[int, int, Footprint]  # start, end and footprint


class InvalidSpan(NamedTuple):
    start: int
    end: int
    cause: str
    lost: Footprint  # the bytes of the span that were to be written
    number: int  # of the latest invalidation that it stands for

    @property
    def heap_bytes(self) -> int:
        return _SPAN_BYTES + sys.getsizeof(self.cause) + (FOOTPRINT_BYTES if self.lost else 0)


class Validity:
    """The invalid and quarantined bytes of one buffer."""

    __slots__ = (
        "_charge",
        "_gaps",
        "_latest",
        "_paid",
        "_rewritten",
        "_span_bytes",
        "quarantined",
        "spans",
    )

    def __init__(self, charge: Charge | None = None) -> None:
        """`charge` grows with the spans. A job's own memory has none, as it has at most two."""
        self.spans: list[InvalidSpan] = []  # sorted by their starts; they may overlap
        self._gaps: list[int] = []  # from the end of each to the start of the next
        # A device that could not be stopped may yet write to these.
        self.quarantined: list[range] = []
        # Tensors that are valid again, though their holes are not, despite spans up to a number.
        self._rewritten: dict[Footprint, int] = {}
        self._latest = 0
        self._charge = charge
        self._span_bytes = self._paid = 0

    def is_quarantined(self, start: int, end: int) -> bool:
        return any(max(span.start, start) < min(span.stop, end) for span in self.quarantined)

    def why_invalid(
        self, start: int, end: int, footprint: Footprint
    ) -> Generator[None, None, str | None]:
        """Returns the cause, if any of these bytes are invalid. It yields between short steps."""
        spans = [self.spans[at] for at in self._meeting(start, end)]
        whole: list[Part] = [(start, end, footprint)]
        parts = footprint.parts if isinstance(footprint, JoinedFootprint) else whole
        comparisons = MAX_SPANS + _COMPARISONS_PER_PART * len(parts)
        yield
        for pair in _overlapping(spans, parts) if spans else ():
            if pair:
                span, read = pair
                comparisons -= 1
                is_rewritten = read and self._rewritten.get(read, 0) >= span.number
                if comparisons < 0 or not (is_rewritten or _interleave(span.lost, read)):
                    return span.cause
            yield
        return None

    def invalidate(self, start: int, end: int, footprint: Footprint, cause: str) -> None:
        if start >= end:
            return
        if footprint:  # a refusal marks a tensor in parts, on either side of a map
            for at in reversed(self._meeting(start, end)):
                span = self.spans[at]
                if start <= span.start and span.end <= end and span.lost == footprint:
                    self._remove(at)
        else:
            self._cut_out(start, end, self._meeting(start, end))
        self._latest += 1
        self._add(InvalidSpan(start, end, cause, footprint, self._latest))
        self._settle()

    def overwritten(self, start: int, end: int, footprint: Footprint) -> None:
        if not (meeting := self._meeting(start, end)):
            return
        if footprint:
            repeated = [at for at in meeting if self.spans[at].lost == footprint]
            for at in reversed(repeated):
                self._remove(at)
            if len(repeated) < len(meeting):
                self._rewritten.pop(footprint, None)  # so that it becomes the newest
                self._rewritten[footprint] = self._latest
        else:
            self._cut_out(start, end, meeting)
        self._settle()

    def _meeting(self, start: int, end: int) -> list[int]:
        """The indices of the spans that share bytes with this one."""
        spans = self.spans
        stop = bisect_left(spans, end, key=_start_of) if start < end else 0
        are_separate = min(self._gaps, default=0) >= 0
        first = max(0, bisect_left(spans, start, key=_start_of) - 1) if are_separate else 0
        return [at for at in range(first, stop) if spans[at].end > start]

    def _cut_out(self, start: int, end: int, meeting: list[int]) -> None:
        for span in [self._remove(at) for at in reversed(meeting)]:
            if span.start < start:
                self._add(InvalidSpan(span.start, start, *span[2:]))
            if span.end > end:
                self._add(InvalidSpan(end, *span[1:]))

    def _add(self, span: InvalidSpan) -> None:
        self._splice(at := bisect_right(self.spans, span.start, key=_start_of), at, span)

    def _remove(self, at: int) -> InvalidSpan:
        span = self.spans[at]
        self._splice(at, at + 1)
        return span

    def _splice(self, first: int, stop: int, *new: InvalidSpan) -> None:
        spans, before = self.spans, max(0, first - 1)
        for span in spans[first:stop]:
            self._span_bytes -= span.heap_bytes
        for span in new:
            self._span_bytes += span.heap_bytes
        spans[first:stop] = new
        around = spans[before : first + len(new) + 1]
        self._gaps[before:stop] = [later.start - span.end for span, later in pairwise(around)]

    def _settle(self) -> None:
        """Keeps within the limits and the budget, by calling more bytes invalid if it must."""
        if len(self.spans) > MAX_SPANS:
            self._join_closest(len(self.spans) - MAX_SPANS)
        if len(self._rewritten) > _MAX_REWRITTEN:
            del self._rewritten[next(iter(self._rewritten))]
        if not self.spans:
            self._rewritten.clear()
        while not self._pay():
            if len(self.spans) > 1:
                self._join_closest(len(self.spans) // 2)
            elif self._rewritten:
                self._rewritten.clear()
            else:
                span = self._remove(0)
                self._add(span._replace(cause=span.cause[:_SHORT_CAUSE], lost=None))

    def _pay(self) -> bool:
        if not (charge := self._charge):
            return True
        due = max(0, self._span_bytes + FOOTPRINT_BYTES * len(self._rewritten) - PREPAID_BYTES)
        if due < self._paid:
            charge.subtract(self._paid - due)
        elif due > self._paid:
            try:
                charge.account.making_room(partial(charge.add, due - self._paid))
            except ResourceExhausted:
                return False
        self._paid = due
        return True

    def _join_closest(self, joins: int) -> None:
        for _ in range(joins):
            at = self._gaps.index(min(self._gaps))
            first, second = self.spans[at : at + 2]
            end, number = max(first.end, second.end), max(first.number, second.number)
            self._splice(at, at + 2, InvalidSpan(first.start, end, first.cause, None, number))


def _overlapping(
    spans: list[InvalidSpan], parts: list[Part]
) -> Iterator[tuple[InvalidSpan, Footprint] | None]:
    """Each span with the footprint of each part that it meets, and None to offer a pause.

    Both lists are sorted. Of two that meet, one starts inside the other.
    """
    for span in spans:
        first = bisect_left(parts, span.start, key=_start_of)
        for at in range(first, bisect_left(parts, span.end, first, key=_start_of)):
            yield span, parts[at][2]
        yield None
    starts = [span.start for span in spans]
    for start, end, footprint in parts:
        for at in range(bisect_right(starts, start), bisect_left(starts, end)):
            yield spans[at], footprint
        yield None


def _interleave(one: Footprint, other: Footprint) -> bool:
    """Whether each lies wholly in the other's holes."""
    if not (isinstance(one, StridedFootprint) and isinstance(other, StridedFootprint)):
        return False
    origin = np.empty(1, np.uint8)  # only addresses are compared, and nothing is read
    first, second = (
        as_strided(
            as_strided(origin, (offset + 1,))[offset:],
            (*spec.shape, spec.dtype.itemsize),
            (*byte_strides(spec), 1),
        )
        for offset, spec in (one, other)
    )
    return not np.may_share_memory(first, second, max_work=_MAX_OVERLAP_WORK)  # type: ignore[arg-type]
