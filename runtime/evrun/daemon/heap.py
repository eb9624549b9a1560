"""Keeps the daemon's heap near to what the budget counts, and its collections short."""

import contextlib
import gc
from collections.abc import Iterator

from evrun.daemon.memory.budget import Budget
from evrun.daemon.process_tuning import keep_freed_memory


@contextlib.contextmanager
def managed_heap(budget: Budget) -> Iterator[None]:
    keep_freed_memory()
    gc.freeze()  # so that a full collection need not pause every session to visit the modules
    yield
