"""Spreads long chains of bookkeeping over passes of the event loop."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from time import monotonic

import structlog

from evrun.daemon.turns import Share, Turns

_SLICE_SECONDS = 0.0005

_log = structlog.get_logger()


class Lanes:
    """Each owner's chores run in order: at once for a short while, and then in turns.

    A chore is an iterator whose every step is short. No owner waits for another's backlog.
    """

    def __init__(self) -> None:
        self.is_running = False  # whether the caller is a chore
        self._chores: dict[object, deque[Iterator[None]]] = {}
        self._turns = Turns()

    def run(self, owner: object, chore: Iterator[None]) -> None:
        """A chore may call this too, so a long chain stays off the stack."""
        if owner in self._chores:
            self._chores[owner].append(chore)
        else:
            self._chores[owner] = deque([chore])
            self._run_slice(owner, None)

    def _run_slice(self, owner: object, share: Share | None, _turn: object = None) -> None:
        chores, began, spent = self._chores[owner], monotonic(), 0.0
        was_running, self.is_running = self.is_running, True
        while chores and spent < _SLICE_SECONDS:
            try:
                next(chores[0])
            except StopIteration:
                chores.popleft()
            except Exception:
                chores.popleft()
                _log.exception("ordering failed unexpectedly")
            spent = monotonic() - began
        self.is_running = was_running
        if chores:
            share = share or Share(self._turns)
            share.charge(spent)
            share.next_turn().add_done_callback(partial(self._run_slice, owner, share))
        else:
            del self._chores[owner]
