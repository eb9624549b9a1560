"""Idle blocks, kept for reuse, and those that are on their way back to the host."""

import asyncio
import time
from collections import Counter, defaultdict
from functools import partial

from evrun.daemon.memory.block import LARGE, Block
from evrun.daemon.memory.bulk import LEAST_CLOSED_BYTES, close_in_bulk

_MAX_IDLE_BLOCKS = 512
# Closing an import may free all its pages in one call, which other copies must not wait for.
_MOST_IMPORTED_BYTES = 16 << 20
_CLOSING_PERIOD_SECONDS = 0.005  # the event loop itself closes up to LARGE bytes in each


class Pool:
    def __init__(self) -> None:
        self.nbytes = 0
        self.by_size: dict[int, list[Block]] = {}
        self.hits = defaultdict[int, int](int)
        self.misses = Counter[int]()
        self._idle: dict[Block, None] = {}  # oldest first
        self.closing_bytes = 0
        self._last_closing: asyncio.Future[None] | None = None  # they end in order
        self._period_ends = 0.0
        self._closed_in_period = 0

    def __len__(self) -> int:
        return len(self._idle)

    def has_block_of(self, user: object, size: int) -> bool:
        return user is not None and any(b.last_user is user for b in self.by_size.get(size, ()))

    def take(self, size: int, user: object) -> Block | None:
        if not (alike := self.by_size.get(size)):
            self.misses[size] += 1
            return None
        self.hits[size] += 1
        if size > LARGE and self.has_block_of(user, size):  # which will not need to be cleared
            return self._remove(alike, [block.last_user for block in alike].index(user))
        return self._remove(alike, -1)  # the one that is still in cache

    def put(self, block: Block) -> None:
        self._idle[block] = None
        self.by_size.setdefault(block.size, []).append(block)
        self.nbytes += block.size
        if len(self._idle) > _MAX_IDLE_BLOCKS:
            self.evict_oldest()

    def evict_oldest(self, at_once: bool = False) -> None:
        self.discard(self._remove(self.by_size[next(iter(self._idle)).size], 0), at_once)

    def evict_all(self, at_once: bool = True) -> None:
        while self._idle:
            self.evict_oldest(at_once)

    def discard(self, block: Block, at_once: bool = False) -> None:
        """Closes a block that is not idle or in use. Unless `at_once`, a thread may do that."""
        for forget in block.on_discard:
            forget(block)
        if (now := time.monotonic()) > self._period_ends:
            self._period_ends, self._closed_in_period = now + _CLOSING_PERIOD_SECONDS, 0
        closed = self._closed_in_period + max(block.size, LEAST_CLOSED_BYTES)
        if at_once or closed <= LARGE:
            self._closed_in_period = closed
            block.close()
        elif block.is_imported and block.size > _MOST_IMPORTED_BYTES:
            asyncio.get_running_loop().run_in_executor(None, block.close)
        else:
            self._last_closing = closing = close_in_bulk(block.closing(), block.size)
            self.closing_bytes += block.size
            closing.add_done_callback(partial(self._on_closed, block.size))

    async def wait_for_closing(self) -> bool:
        """Waits for the blocks that are being closed now, and says whether there were any."""
        if not (self.closing_bytes and self._last_closing):
            return False
        await asyncio.wait([self._last_closing])
        return True

    def _on_closed(self, size: int, _: object) -> None:
        self.closing_bytes -= size

    def _remove(self, alike: list[Block], index: int) -> Block:
        block = alike.pop(index)
        del self._idle[block]
        if not alike:
            del self.by_size[block.size]
        self.nbytes -= block.size
        return block
