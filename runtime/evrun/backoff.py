"""How long to wait before trying again."""

import random

_FIRST_SECONDS = 0.1


class Backoff:
    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._next = _FIRST_SECONDS

    def seconds(self) -> float:
        """Jittered, so that cameras that one recorder dropped do not all return at once."""
        wait, self._next = self._next, min(2 * self._next, self._longest)
        return wait * random.uniform(0.75, 1)

    def reset(self) -> None:
        self._next = _FIRST_SECONDS
