"""The shared buffers through which a session on the daemon's host passes ordinary arrays."""

import asyncio
import bisect
import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evrun.client.transfer.shared_memory import SharedMemory

ALIGNMENT = 64

_SMALLEST_ARENA = 256 << 10
_MOST_IDLE_BYTES = 128 << 20
_IDLE_SECONDS = 5


class Arena:
    """One buffer. It is handed out from the front, and starts again once all of it is back."""

    def __init__(self, handle: int, shared: SharedMemory) -> None:
        self.handle = handle
        self.shared: SharedMemory | None = shared
        self.memory = shared.bytes
        self.used = ALIGNMENT
        self.spans = 0
        self.was_used = True
        self.is_retired = False
        # Syncing a dma-buf covers all of it, so one of those holds a single span at a time.
        self.is_divisible = not shared.needs_sync
        with shared.access(writes=True):
            self.memory[0] = 1

    def access(self, writes: bool) -> contextlib.AbstractContextManager[None]:
        return self.shared.access(writes) if self.shared else contextlib.nullcontext()

    @property
    def is_intact(self) -> bool:
        """When the daemon punches the buffer out, this byte is the first to become zero."""
        return bool(self.memory[0])

    def unmap(self) -> None:
        """Finished jobs may still refer to the arena."""
        self.shared, self.memory = None, np.empty(0, np.uint8)


class Span(NamedTuple):
    arena: Arena
    offset: int


class Staging:
    def __init__(self, quota: int, free: Callable[[int], None]) -> None:
        self._free = free
        self._smallest = min(_SMALLEST_ARENA, quota // 16)
        self._most_idle = min(_MOST_IDLE_BYTES, quota // 4)
        self._arenas: list[Arena] = []  # smallest first, so that a small span pins no large one
        self._idle_bytes = 0
        self._sweep: asyncio.TimerHandle | None = None

    def arena_size(self, size: int) -> int:
        return max(size + ALIGNMENT, self._smallest)

    def add(self, arena: Arena) -> None:
        bisect.insort(self._arenas, arena, key=lambda other: len(other.memory))
        self._idle_bytes += len(arena.memory)
        self._sweep_later()

    def take(self, size: int) -> Span | None:
        for arena in self._arenas:
            is_open = (arena.is_divisible or not arena.spans) and not arena.is_retired
            if is_open and arena.used + size <= len(arena.memory):
                if not arena.spans:
                    self._idle_bytes -= len(arena.memory)
                arena.used += size
                arena.spans += 1
                arena.was_used = True
                return Span(arena, arena.used - size)
        return None

    def give_back(self, arena: Arena) -> None:
        """Only once the command that used the span has been answered."""
        arena.spans -= 1
        if not arena.spans:
            arena.used = ALIGNMENT
            self._idle_bytes += len(arena.memory)
            self.drop_if_surplus(arena)

    def drop_if_surplus(self, idle: Arena) -> None:
        if idle.is_retired or self._idle_bytes > self._most_idle:
            self._drop(idle)

    def trim(self) -> bool:
        """Frees every idle arena, and says whether there was one."""
        idle = [arena for arena in self._arenas if not arena.spans]
        for arena in idle:
            self._drop(arena)
        return bool(idle)

    def close(self) -> None:
        while self._arenas:
            self._arenas.pop().unmap()
        if self._sweep:
            self._sweep.cancel()

    def _drop(self, arena: Arena) -> None:
        self._arenas.remove(arena)
        self._idle_bytes -= len(arena.memory)
        arena.unmap()
        self._free(arena.handle)

    def _sweep_later(self) -> None:
        if self._arenas and not self._sweep:
            self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop_unused)

    def _drop_unused(self) -> None:
        """They count against everyone's memory budget."""
        for arena in list(self._arenas):
            if not (arena.was_used or arena.spans):
                self._drop(arena)
            arena.was_used = False
        self._sweep = None
        self._sweep_later()
