"""Tracks which bytes of a buffer are invalid, because the job that should have written them failed.

Calling valid bytes invalid is safe; the reverse is not. So tensors with holes are taken to share
bytes wherever their spans do, unless it is quick to show that they share none.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from evkernels.spec import TensorSpec, byte_strides

MAX_SPANS = 256
_MAX_REWRITTEN = 64
_MAX_OVERLAP_WORK = 100  # the candidates that NumPy's solver may try


class StridedFootprint(NamedTuple):
    """The bytes of a tensor that has holes."""

    offset: int
    spec: TensorSpec


class JoinedFootprint:
    """The bytes of several tensors that are read as one span. It is hashed by identity."""

    __slots__ = ("_reach", "_spans")

    def __init__(self, spans: Iterable["Part"]) -> None:
        self._spans = sorted(spans, key=lambda span: span[0])
        self._reach = list(itertools.accumulate((end for _, end, _ in self._spans), max))

    def near(self, start: int, end: int) -> Iterator["Part"]:
        """Includes every part that meets these bytes."""
        for index in range(bisect.bisect_right(self._reach, start), len(self._spans)):
            if self._spans[index][0] >= end:
                return
            yield self._spans[index]


# Which bytes of a span belong to tensors. None means all of them.
Footprint = StridedFootprint | JoinedFootprint | None
Part = tuple[int, int, Footprint]  # start, end and footprint


class InvalidSpan(NamedTuple):
    start: int
    end: int
    cause: str
    lost: Footprint = None  # the bytes of the span that were to be written
    rewritten: tuple[Footprint, ...] = ()  # valid again, though their holes are not


class Validity:
    """The invalid and quarantined bytes of one buffer."""

    __slots__ = ("_invalid", "quarantined")

    def __init__(self) -> None:
        self._invalid: list[InvalidSpan] = []
        # A device that could not be stopped may yet write to these.
        self.quarantined: list[range] = []

    def is_quarantined(self, start: int, end: int) -> bool:
        return any(max(span.start, start) < min(span.stop, end) for span in self.quarantined)

    def why_invalid(self, start: int, end: int, footprint: Footprint) -> str | None:
        for span in self._invalid:
            if _affects(span, start, end, footprint):
                return span.cause
        return None

    def invalidate(self, start: int, end: int, footprint: Footprint, cause: str) -> None:
        if start < end:
            if footprint:  # a refusal marks a tensor in parts, on either side of a map
                self._invalid = [
                    span
                    for span in self._invalid
                    if span.lost != footprint or span.start < start or span.end > end
                ]
            else:
                self._forget(start, end, None)
            self._invalid.append(InvalidSpan(start, end, cause, footprint))
            self._limit_spans()

    def overwritten(self, start: int, end: int, footprint: Footprint) -> None:
        if not (self._invalid and any(_meets(span, start, end) for span in self._invalid)):
            return
        self._forget(start, end, footprint)
        for index, span in enumerate(self._invalid):
            if footprint and _meets(span, start, end) and footprint not in span.rewritten:
                rewritten = (*span.rewritten, footprint)[-_MAX_REWRITTEN:]
                self._invalid[index] = span._replace(rewritten=rewritten)
        self._limit_spans()

    def _forget(self, start: int, end: int, footprint: Footprint) -> None:
        """Drops what a write of these bytes is sure to cover."""
        if footprint:
            self._invalid = [span for span in self._invalid if span.lost != footprint]
        elif any(span.start < end and start < span.end for span in self._invalid):
            self._invalid = [*self._within(0, start), *self._within(end, 2**64)]

    def _within(self, start: int, end: int) -> list[InvalidSpan]:
        return [
            span._replace(start=max(span.start, start), end=min(span.end, end))
            for span in self._invalid
            if _meets(span, start, end)
        ]

    def _limit_spans(self) -> None:
        """Joins the closest spans until there are at most MAX_SPANS."""
        spans = self._invalid
        while len(spans) > MAX_SPANS:
            spans.sort(key=lambda span: span.start)
            at = min(range(len(spans) - 1), key=lambda n: spans[n + 1].start - spans[n].end)
            first, second = spans[at : at + 2]
            spans[at : at + 2] = [InvalidSpan(first.start, max(first.end, second.end), first.cause)]


def _affects(span: InvalidSpan, start: int, end: int, footprint: Footprint) -> bool:
    if not _meets(span, start, end):
        return False
    if isinstance(footprint, JoinedFootprint):
        return any(_affects(span, *piece) for piece in footprint.near(span.start, span.end))
    return footprint not in span.rewritten and not _interleave(span.lost, footprint)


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


def _meets(span: InvalidSpan, start: int, end: int) -> bool:
    return max(span.start, start) < min(span.end, end)
