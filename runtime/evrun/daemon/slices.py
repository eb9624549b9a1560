"""Runs a long computation for a client, without holding up the event loop or other clients.

The computation has a thread, but only so that it can be paused. It runs while the loop waits for
it, a slice in each of its client's turns, so the two do not compete for the interpreter.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from evkernels.pacing import pacer
from evrun.daemon.turns import TURN_SECONDS, Share
from evrun.errors import ResourceExhausted

T = TypeVar("T")

THREAD_BYTES = 32 << 10  # the pages that its stacks touch, for the caller to charge

# After this the loop goes on, and the computation runs beside it as far as its next checkpoint.
_LONGEST_WAIT_SECONDS = 0.004


async def run_in_slices(compute: Callable[[], T], share: Share) -> T:
    """Returns or raises what `compute` does. Call it inside `share.metered`, which charges for it.

    `compute` must change nothing that is shared, and should call `checkpoint` often. A cancel ends
    it at its next checkpoint, and takes effect only then, so its memory stays charged meanwhile.
    """
    await share.next_turn()
    computation = _Computation(compute)
    try:
        while not computation.run_slice():
            await share.next_turn()
    except asyncio.CancelledError:
        computation.is_abandoned = True
        while not computation.has_ended:  # in turns too, since freeing its objects takes time
            with contextlib.suppress(asyncio.CancelledError):
                await share.next_turn()
                computation.run_slice()
        computation.discard_outcome()
        raise
    except BaseException:  # the loop has gone, and no turn will come
        computation.is_abandoned = True
        while not computation.run_slice():
            pass
        raise
    return computation.take_outcome()


class _Abandoned(BaseException):
    """Unwinds a computation that nobody waits for."""


class _Computation(Generic[T]):
    """The loop and the thread each wait on a lock of their own, which the other releases."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self.is_abandoned = False
        self.has_ended = False
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._slice_ends = 0.0
        self._is_running = False
        self._may_run, self._has_stopped = threading.Lock(), threading.Lock()
        self._may_run.acquire()
        self._has_stopped.acquire()
        thread = threading.Thread(target=self._run, args=(compute,), name="slices", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            raise ResourceExhausted(
                "threads: the host lets the daemon start no more, and a large request needs one"
            ) from None

    def run_slice(self) -> bool:
        """Returns whether the computation has ended."""
        if not self._is_running:
            self._may_run.release()
        self._is_running = not self._has_stopped.acquire(timeout=_LONGEST_WAIT_SECONDS)
        return self.has_ended

    def take_outcome(self) -> T:
        if self._errors:
            raise self._errors.pop()  # its traceback refers to this object
        return self._results.pop()

    def discard_outcome(self) -> None:
        self._results.clear()
        self._errors.clear()

    def _run(self, compute: Callable[[], T]) -> None:
        pacer.on_checkpoint = self._checkpoint
        try:
            self._wait_for_slice()
            self._results.append(compute())
        except _Abandoned:
            pass
        except BaseException as error:
            self._errors.append(error)
        pacer.on_checkpoint = None
        self.has_ended = True
        self._has_stopped.release()

    def _checkpoint(self) -> None:
        if monotonic() >= self._slice_ends:
            self._has_stopped.release()
            self._wait_for_slice()

    def _wait_for_slice(self) -> None:
        self._may_run.acquire()
        if self.is_abandoned:
            raise _Abandoned
        self._slice_ends = monotonic() + TURN_SECONDS
