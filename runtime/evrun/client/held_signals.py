"""Keeps signal handlers out of the SDK's own code while the main thread runs it.

Python runs a handler between any two bytecodes, and one that raises, as Ctrl-C's does, would leave
a command half sent. A signal mask cannot prevent that, since any other thread may take the signal.
So for the length of a call, each of the program's handlers is replaced by one that puts it off.
"""

import _signal  # type: ignore[import-not-found]  # `signal` adds enums, at several times the cost
import ctypes
import itertools
import struct
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar

from evrun.sigaction import ACTION_BYTES, sigaction

_Handler = Callable[[int, FrameType | None], object]

_NUMBERS = tuple(_signal.valid_signals())
_action = ctypes.create_string_buffer(ACTION_BYTES)
# Its handler, mask and flags, on Linux and macOS. The rest of glibc's mask is left unset.
_meaning_of = struct.Struct("16s120x4s").unpack_from


class HeldSignals:
    """Serves one call. Until `hold`, which only the main thread may call, it changes nothing."""

    # Each signal's handler at the last look, and the signals for which that was Python code.
    _last_look: ClassVar[tuple[list[Any], list[int]]] = [], []
    _pythons_action: ClassVar[object] = None

    _is_holding = True
    _is_over = False

    def __init__(self) -> None:
        self.pending: dict[int, FrameType | None] = {}
        # What was there, and the C library's record of it if that was not Python's own.
        self._replaced: dict[int, tuple[_Handler, bytes | None]] = {}

    def hold(self) -> None:
        """Call `release` even if this raises."""
        handlers, (known, numbers) = list(map(_signal.getsignal, _NUMBERS)), self._last_look
        if handlers != known:
            numbers = list(itertools.compress(_NUMBERS, map(callable, handlers)))
            HeldSignals._last_look = handlers, numbers
        for number in numbers:
            if (previous := _signal.getsignal(number)) is self:
                continue
            sigaction(number, None, _action)
            action = None if _meaning_of(_action) == self._pythons_action else _action.raw
            self._replaced[number] = previous, action
            try:
                _signal.signal(number, self)
            except ValueError as error:
                if "main thread" in str(error):  # in an embedded Python, `threading` may be wrong
                    return
                raise
            if action:
                sigaction(number, action, _action)
                HeldSignals._pythons_action = _meaning_of(_action)

    def let_through(self, wait: Callable[[float], object] | None = None, limit: float = 0) -> None:
        """Handlers run before and during this wait. Once one has raised, the rest are held."""
        try:
            self._is_holding = False
            while self.pending:
                self(*self.pending.popitem())
            if wait:
                wait(limit)
        finally:
            self._is_holding = True

    def release(self) -> None:
        """Gives the handlers back, and runs any that were put off. It may be repeated."""
        try:
            self._restore()
        except BaseException:
            self._restore()  # one that was back already has cut that short
            raise
        finally:
            self._is_over = True
            if self.pending:
                self._run_every_pending()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler: _Handler = self
        while type(handler) is HeldSignals:  # more than once if a handler made this call
            handler, _ = handler._replaced[number]
        if self._is_over:
            handler(number, frame)
        elif self._is_holding:
            self.pending[number] = frame
        else:
            try:
                handler(number, frame)
                self._is_holding = False
            except BaseException:
                self._is_holding = True  # the call now tidies up
                raise
            finally:
                self.hold()  # it may have set other handlers

    def _restore(self) -> None:
        for number, (previous, action) in self._replaced.items():
            if _signal.getsignal(number) is self:
                try:
                    _signal.signal(number, previous)
                finally:
                    if action:
                        sigaction(number, action, None)

    def _run_every_pending(self) -> None:
        try:
            self(*self.pending.popitem())
        finally:
            if self.pending:
                self._run_every_pending()
