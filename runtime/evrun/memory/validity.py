"""Which bytes of a buffer were meant to hold a result that never came."""

from typing import NamedTuple


class InvalidSpan(NamedTuple):
    start: int
    end: int
    cause: str


class Validity:
    __slots__ = ("_invalid",)

    def __init__(self) -> None:
        self._invalid: list[InvalidSpan] = []

    def invalid_within(self, start: int, end: int) -> list[InvalidSpan]:
        return [
            InvalidSpan(max(span.start, start), min(span.end, end), span.cause)
            for span in self._invalid
            if max(span.start, start) < min(span.end, end)
        ]

    def invalidate(self, start: int, end: int, cause: str) -> None:
        self.overwritten(start, end)
        if start < end:
            self._invalid.append(InvalidSpan(start, end, cause))

    def overwritten(self, start: int, end: int) -> None:
        if self._invalid and start < end:
            self._invalid = [*self.invalid_within(0, start), *self.invalid_within(end, 2**64)]
