"""Which bytes of a buffer were meant to hold a result that never came."""

from typing import NamedTuple

_MAX_SPANS = 256


class InvalidSpan(NamedTuple):
    start: int
    end: int
    cause: str


class Validity:
    __slots__ = ("_invalid", "quarantined")

    def __init__(self) -> None:
        self._invalid: list[InvalidSpan] = []
        # A device that could not be stopped may yet write to these.
        self.quarantined: list[range] = []

    def is_quarantined(self, start: int, end: int) -> bool:
        return any(max(span.start, start) < min(span.stop, end) for span in self.quarantined)

    def invalid_within(self, start: int, end: int) -> list[InvalidSpan]:
        if not self._invalid:
            return []
        return [
            InvalidSpan(max(span.start, start), min(span.end, end), span.cause)
            for span in self._invalid
            if max(span.start, start) < min(span.end, end)
        ]

    def invalidate(self, start: int, end: int, cause: str) -> None:
        self.overwritten(start, end)
        if start < end:
            self._invalid.append(InvalidSpan(start, end, cause))
            self._bound()

    def overwritten(self, start: int, end: int) -> None:
        if self._invalid and any(span.start < end and start < span.end for span in self._invalid):
            self._invalid = [*self.invalid_within(0, start), *self.invalid_within(end, 2**64)]
            self._bound()

    def _bound(self) -> None:
        """Joins the two closest spans. Calling valid bytes invalid is safe; the reverse is not."""
        spans = self._invalid
        if len(spans) > _MAX_SPANS:
            spans.sort()
            at = min(range(len(spans) - 1), key=lambda n: spans[n + 1].start - spans[n].end)
            spans[at : at + 2] = [spans[at]._replace(end=spans[at + 1].end)]
