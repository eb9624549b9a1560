"""Staging: the shared buffers through which a client on the daemon's host passes its arrays."""

import asyncio
import bisect
from collections.abc import Callable

from evrun.client.transfer.shared_memory import MappedBuffer

ALIGNMENT = 64

_SMALLEST_ARENA = 256 << 10
_MOST_IDLE_BYTES = 128 << 20
_IDLE_SECONDS = 5


class Arena:
    """One buffer. It is handed out from the front, and starts again once all of it is back."""

    def __init__(self, handle: int, mapped: MappedBuffer) -> None:
        self.handle = handle
        self.memory, self.access = mapped.bytes, mapped.access
        self.used = ALIGNMENT  # the first bytes are kept for `is_intact`
        self.users = 0  # the commands that have room in it
        self.was_used = True  # since the last sweep
        self.is_retired = False  # it takes no more commands, and is freed once idle
        # Syncing a dma-buf covers all of it, so one of those serves a single command at a time.
        self.is_divisible = not mapped.needs_sync
        with mapped.access(writes=True):
            self.memory[0] = 1

    @property
    def is_intact(self) -> bool:
        """When a session ends, the daemon zeroes its buffers, beginning with this byte."""
        return bool(self.memory[0])


class Staging:
    """A session's arenas. Its queue adds one whenever a command finds no room."""

    def __init__(self, quota: int, free: Callable[[int], None]) -> None:
        self._free = free
        self._smallest = min(_SMALLEST_ARENA, quota // 16)
        self._most_idle = min(_MOST_IDLE_BYTES, quota // 4)
        self._arenas: list[Arena] = []  # smallest first, so that a small array pins no large one
        self._idle_bytes = 0
        self._sweep: asyncio.TimerHandle | None = None

    def arena_size(self, size: int) -> int:
        return max(size + ALIGNMENT, self._smallest)

    def add(self, handle: int, mapped: MappedBuffer) -> Arena:
        arena = Arena(handle, mapped)
        bisect.insort(self._arenas, arena, key=lambda other: len(other.memory))
        self._idle_bytes += len(arena.memory)
        self._sweep_later()
        return arena

    def take(self, size: int) -> tuple[Arena, int] | None:
        """An arena with room, and the offset of that room."""
        for arena in self._arenas:
            is_open = (arena.is_divisible or not arena.users) and not arena.is_retired
            if is_open and arena.used + size <= len(arena.memory):
                if not arena.users:
                    self._idle_bytes -= len(arena.memory)
                arena.used += size
                arena.users += 1
                arena.was_used = True
                return arena, arena.used - size
        return None

    def give_back(self, arena: Arena) -> None:
        """Call this only once the command that took the room has been answered."""
        arena.users -= 1
        if not arena.users:
            arena.used = ALIGNMENT
            self._idle_bytes += len(arena.memory)
            self.drop_if_surplus(arena)

    def drop_if_surplus(self, idle: Arena) -> None:
        if idle.is_retired or self._idle_bytes > self._most_idle:
            self._drop(idle)

    def trim(self) -> bool:
        """Frees every idle arena, and returns whether there was one."""
        idle = [arena for arena in self._arenas if not arena.users]
        for arena in idle:
            self._drop(arena)
        return bool(idle)

    def close(self) -> None:
        self._arenas.clear()
        if self._sweep:
            self._sweep.cancel()

    def _drop(self, arena: Arena) -> None:
        self._arenas.remove(arena)
        self._idle_bytes -= len(arena.memory)
        self._free(arena.handle)

    def _sweep_later(self) -> None:
        if self._arenas and not self._sweep:
            self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop_unused)

    def _drop_unused(self) -> None:
        """Idle arenas count against everyone's memory budget."""
        for arena in list(self._arenas):
            if not (arena.was_used or arena.users):
                self._drop(arena)
            arena.was_used = False
        self._sweep = None
        self._sweep_later()
