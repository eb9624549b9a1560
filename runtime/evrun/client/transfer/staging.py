"""Staging: the device memory through which a session passes its arrays."""

import asyncio
import bisect
import contextlib
from collections.abc import Callable

from evrun.client.transfer.arena import FIRST_OFFSET, Arena
from evrun.client.transfer.planes import KeptPlanes
from evrun.client.transfer.results import Offer, ResultBlocks
from evrun.client.transfer.shared_memory import MappedBuffer
from evrun.errors import ResourceExhausted
from evrun.v1 import session_pb2 as pb

CallLater = Callable[[float, Callable[[], None]], asyncio.TimerHandle]

_SMALLEST_ARENA = 256 << 10
_MOST_IDLE_BYTES = 128 << 20
_MOST_PLANE_BYTES = _MOST_RESULT_BYTES = 64 << 20
_IDLE_SECONDS = 5


class Staging:
    """A session's arenas, with its kept planes and its result blocks.

    Its queue adds an arena whenever a command finds no room.
    """

    def __init__(
        self, quota: int, is_shared: bool, free: Callable[[int], None], call_later: CallLater
    ) -> None:
        self.is_shared = is_shared
        self.trims = 0  # that freed anything
        self.planes = KeptPlanes(min(_MOST_PLANE_BYTES, quota // 4), self.give_back)
        self.results = ResultBlocks(min(_MOST_RESULT_BYTES, quota // 8), free)
        self._free = free
        self._call_later = call_later
        self._smallest = min(_SMALLEST_ARENA, quota // 16)
        self._most_idle = min(_MOST_IDLE_BYTES, quota // 4)
        self._arenas: list[Arena] = []  # smallest first, so that a small array pins no large one
        self._idle_bytes = 0
        self._sweep: asyncio.TimerHandle | None = None

    def arena_size(self, size: int) -> int:
        return max(size + FIRST_OFFSET, self._smallest)

    def add(self, made: pb.Allocated, mapped: MappedBuffer | None) -> Arena:
        arena = Arena(made.handle, made.size, mapped)
        bisect.insort(self._arenas, arena, key=lambda other: other.size)
        self._idle_bytes += arena.size
        self.results.are_adopted = made.adopts_staging
        self._sweep_later()
        return arena

    def add_result_block(self, offer: Offer) -> None:
        with contextlib.suppress(OSError, ResourceExhausted):  # results are then copied
            self.results.add_wanted(offer)
        self._sweep_later()

    def take(self, size: int) -> Arena | None:
        """An arena that had room. That room now ends at its `used`."""
        if self.planes.collected:
            self.planes.drop_collected()
        for arena in self._arenas:
            if arena.used + size <= arena.size and not arena.is_retired:
                if not arena.users:
                    self._idle_bytes -= arena.size
                elif arena.needs_sync:
                    continue
                arena.used += size
                arena.users += 1
                arena.was_used, arena.is_reserved = True, arena.needs_sync
                return arena
        return None

    def give_back(self, arena: Arena) -> None:
        """Call this only once the command that used the room has been answered."""
        arena.users -= 1
        if not arena.users:
            arena.used = FIRST_OFFSET
            self._idle_bytes += arena.size
            self.drop_if_surplus(arena)

    def drop_if_surplus(self, idle: Arena) -> None:
        if idle.is_retired or self._idle_bytes > self._most_idle:
            self._drop(idle)

    def trim(self) -> None:
        """Frees all that no command is using."""
        had_planes, had_results = self.planes.clear(), self.results.trim()
        idle = [arena for arena in self._arenas if not arena.users]
        for arena in idle:
            self._drop(arena)
        self.trims += bool(idle) or had_planes or had_results

    def close(self) -> None:
        self.planes.clear()
        self.results.close()
        self._arenas.clear()
        if self._sweep:
            self._sweep.cancel()

    def _sweep_later(self) -> None:
        if not self._sweep and (self._arenas or self.results):
            self._sweep = self._call_later(_IDLE_SECONDS, self._drop_unused)

    def _drop(self, arena: Arena) -> None:
        self._arenas.remove(arena)
        self._idle_bytes -= arena.size
        self._free(arena.handle)

    def _drop_unused(self) -> None:
        """Idle memory counts against everyone's budget."""
        self.planes.drop_collected()
        self.results.sweep()
        for arena in list(self._arenas):
            if not (arena.was_used or arena.users):
                self._drop(arena)
            arena.was_used = False
        self._sweep = None
        self._sweep_later()
