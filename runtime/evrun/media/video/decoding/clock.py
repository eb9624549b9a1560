"""Gives a recording's frames times that rise."""

import statistics
from collections import deque

_STEPS_REMEMBERED = 15
_LEAST_JUMP = 3  # frames


class Clock:
    """It counts in the stream's ticks, and is told each frame's stamp in the order of showing."""

    def __init__(self, period: float) -> None:
        self._steps: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self._declared_period = period
        self._last: float | None = None
        self._reached: float | None = None  # with the lost frames since
        self._offset = 0.0

    @property
    def period(self) -> float:
        """The usual time from one frame to the next, of late."""
        return statistics.median(self._steps) if len(self._steps) > 2 else self._declared_period

    def gap_before(self, stamp: int | None) -> int:
        """How many frames would fit between the last one and this."""
        if stamp is None or self._reached is None:
            return 0
        return max(round((stamp + self._offset - self._reached) / self.period) - 1, 0)

    def pass_over(self, stamp: int | None) -> None:
        """A lost frame, which may be noticed late, and whose stamp may be damaged too."""
        if stamp is not None:
            time = stamp + self._offset
            self._reached = time if self._reached is None else max(self._reached, time)
        elif self._reached is not None:
            self._reached += self.period

    def advance(self, stamp: int | None) -> float | None:
        last = self._last
        if stamp is None:
            self.pass_over(None)
            self._last = self._reached
        elif last is None:
            self._last = stamp
        elif (step := stamp + self._offset - last) > 0:
            self._steps.append(step)
            self._last = stamp + self._offset
        elif step > -self.period * _LEAST_JUMP:  # a coarse or unsteady clock, which will catch up
            self._last = last + self.period / 100
        else:  # it has wrapped around, or another recording follows
            self._last = last + self.period
            self._offset = self._last - stamp
        self._reached = self._last
        return self._last
