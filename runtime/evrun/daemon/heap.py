"""Keeps the daemon's real heap near to what the budget counts, and its collections short."""

import asyncio
import contextlib
import gc
import sys
import time
from collections.abc import Iterator

from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.process_tuning import keep_freed_memory
from evrun.process_memory import private_bytes, return_freed_memory

_TRIM_SECONDS = 1
_LEAST_TRIMMED_BYTES = 1 << 20
_SPARE_BYTES = 32 << 20  # of freed heap, which may be outside the budget
_MOST_TRIMMED_BYTES = 48 << 20  # a trim locks malloc, so it must be short
_UNCOUNTED_BYTES = 160 << 20  # the heap's part of the daemon's overhead

_COLLECT_SECONDS = 0.05
_LONG_COLLECTION_SECONDS = 0.004
_FULL = 2  # the generation
_SMALL_HEAP_BYTES = 8 << 20
_MOST_HIDDEN_OBJECTS = 200_000  # that may be garbage


@contextlib.contextmanager
def managed_heap(allocator: Allocator) -> Iterator[None]:
    keep_freed_memory()
    gc.freeze()  # so that a full collection need not visit the modules
    gc.collect()  # or Python would put off the next until it had as many objects again
    budget, collector = allocator.budget, _Collector()
    trimmer = _Trimmer(allocator, collector)

    def on_change() -> None:
        trimmer.check()
        if budget.heap_bytes > _SMALL_HEAP_BYTES:
            collector.collect_soon()

    budget.on_change, thresholds = on_change, gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1)  # frequent full collections are short ones
    gc.callbacks.append(collector.on_collection)
    try:
        yield
    finally:
        budget.on_change = None
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(collector.on_collection)


class _Collector:
    """Hides long-lived objects from the garbage collector while there are many of them.

    Visiting a million would stop the loop for 100 ms. Reference counts still free them.
    """

    def __init__(self) -> None:
        self._has_hidden = self._is_due = False
        self._objects = sys.getallocatedblocks()
        self._started = 0.0

    def on_collection(self, phase: str, about: dict[str, int]) -> None:
        if about["generation"] == _FULL:
            if phase == "start":
                self._started = time.thread_time()
            elif time.thread_time() - self._started > _LONG_COLLECTION_SECONDS:
                self._has_hidden = True
                gc.freeze()

    def collect_soon(self) -> None:
        """Python would not, while new objects only take the place of hidden ones."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_COLLECT_SECONDS, self._collect)

    def collect_hidden(self) -> None:
        """Frees the cycles among them. Call it when the counted heap is small again.

        This visits the modules too, so it is done only if many objects have stayed behind.
        """
        if self._has_hidden and sys.getallocatedblocks() > self._objects + _MOST_HIDDEN_OBJECTS:
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            self._has_hidden, self._objects = False, sys.getallocatedblocks()

    def _collect(self) -> None:
        self._is_due = False
        gc.collect()


class _Trimmer:
    """Returns freed heap to the host, before the same part of the budget is spent on buffers.

    What cannot be returned, because it lies between objects that are in use, stays counted.
    """

    def __init__(self, allocator: Allocator, collector: _Collector) -> None:
        self._allocator, self._budget, self._collector = allocator, allocator.budget, collector
        self._peak = 0  # of the counted heap, since the last trim
        self._timer: asyncio.TimerHandle | None = None
        self._running: asyncio.Future[int] | None = None

    def check(self) -> None:
        budget = self._budget
        self._peak = max(self._peak, budget.heap_bytes)
        freed = self._peak - budget.heap_bytes
        if self._running or not (freed >= _LEAST_TRIMMED_BYTES or budget.stranded_bytes):
            return
        outside = budget.claimed + self._allocator.pool.nbytes + freed - budget.limit
        if freed > _MOST_TRIMMED_BYTES or min(freed, outside) > _SPARE_BYTES:
            self._trim()
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._tidy)

    def _tidy(self) -> None:
        self._timer = None
        if self._budget.heap_bytes < _SMALL_HEAP_BYTES:
            self._collector.collect_hidden()
        if not self._running:
            self._trim()

    def _trim(self) -> None:
        self._peak = self._budget.heap_bytes
        with contextlib.suppress(RuntimeError):  # the daemon is exiting, and its threads have gone
            self._running = asyncio.get_running_loop().run_in_executor(None, _trim_and_measure)
            self._running.add_done_callback(self._trimmed)

    def _trimmed(self, measured: asyncio.Future[int]) -> None:
        self._running = None
        stranded = measured.result() - _UNCOUNTED_BYTES - self._peak
        self._budget.count_stranded(max(0, stranded))
        self.check()


def _trim_and_measure() -> int:
    return_freed_memory()
    with contextlib.suppress(OSError):  # no descriptor is free
        return private_bytes()
    return 0
