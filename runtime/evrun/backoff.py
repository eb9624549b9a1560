"""How long to wait before trying again."""

import random


class Backoff:
    """Waits that double from `first` up to `longest` seconds.

    Each is shortened at random by up to `jitter` of itself, so that clients that failed together
    do not all return together.
    """

    def __init__(self, longest: float, first: float = 0.1, jitter: float = 0.25) -> None:
        self._longest, self._first, self._jitter = longest, first, jitter
        self._next = first

    def seconds(self) -> float:
        wait, self._next = self._next, min(2 * self._next, self._longest)
        return wait * random.uniform(1 - self._jitter, 1)

    def reset(self) -> None:
        self._next = self._first
