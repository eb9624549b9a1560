"""Spaces out the attempts with a password that a camera refuses, since cameras lock accounts."""

import math
import threading
import time
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

# Three failures in a few minutes can lock an account for half an hour. The first wait is short,
# because a camera that is starting may refuse everybody.
WAITS = (30.0, 600.0, 1860.0)
# A refusal comes quickly. A recorder that is slow to answer for one camera is fetching its video,
# so once a password seems good, the others hardly wait.
_TURN_SECONDS, _SHORT_TURN_SECONDS = 3, 0.25
_PROOF_SECONDS = 5


@dataclass
class _Refusals:
    count: int = 0
    held_until: float = 0
    last_accepted: float = -math.inf

    def add(self) -> None:
        self.held_until = time.monotonic() + WAITS[min(self.count, len(WAITS) - 1)]
        self.count += 1

    def clear(self) -> None:
        self.count, self.held_until, self.last_accepted = 0, 0, time.monotonic()


@dataclass
class _Account(_Refusals):
    turn: object = None
    turn_ends: float = 0

    @property
    def is_proven(self) -> bool:
        return time.monotonic() - self.last_accepted < _PROOF_SECONDS


_lock = threading.Lock()
_accounts = weakref.WeakValueDictionary[Hashable, _Account]()


class Login:
    """One source's use of an account. Sources that share one try its password in turn, so that a
    refusal is known to the others before they try."""

    def __init__(self, account: Hashable) -> None:
        with _lock:
            self._account = _accounts.setdefault(account, _Account())
        # Its own too: an account may be good for one of a recorder's cameras and not for another.
        self._own = _Refusals()
        self.is_first_attempt = True

    @property
    def seconds_held(self) -> float:
        # A refusal at the first attempt is final, so one other source may check for itself.
        is_second_opinion = self.is_first_attempt and self._account.count < 2
        until = max(self._own.held_until, 0 if is_second_opinion else self._account.held_until)
        return max(0, until - time.monotonic())

    def take_turn(self) -> bool:
        """False while it is held, or another source awaits the camera's answer."""
        with _lock:
            account, now = self._account, time.monotonic()
            is_taken = account.turn not in (None, self)
            if self.seconds_held or (is_taken and now < account.turn_ends):
                return False
            seems_good = not account.count and (account.is_proven or is_taken)
            account.turn = self
            account.turn_ends = now + (_SHORT_TURN_SECONDS if seems_good else _TURN_SECONDS)
            return True

    def retry_at_once(self) -> bool:
        """Counts a refusal that may not be the password's, but only a first. The turn goes on."""
        with _lock:
            if self._own.count or self._account.count:
                return False
            self._own.count = self._account.count = 1
            return True

    def end_turn(self, is_accepted: bool | None) -> None:
        """None if the camera did not say."""
        with _lock:
            self.is_first_attempt &= is_accepted is None
            if is_accepted:
                self._own.clear()
                self._account.clear()
            elif is_accepted is not None:
                self._own.add()
                # If the password has just worked, but never here, this camera alone is forbidden.
                if not self._account.is_proven or self._own.last_accepted > -math.inf:
                    self._account.add()
            if self._account.turn is self:
                self._account.turn = None

    def close(self) -> None:
        """An account is forgotten with its last source, even if a traceback still holds that."""
        self._account = _Account()
