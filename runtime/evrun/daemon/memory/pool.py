"""Idle blocks, kept for reuse."""

import asyncio
from collections import Counter

from evrun.daemon.memory.block import Block

_MAX_IDLE_BLOCKS = 512


class Pool:
    def __init__(self) -> None:
        self.nbytes = 0
        self.by_size: dict[int, list[Block]] = {}
        self.hits = Counter[int]()
        self.misses = Counter[int]()
        self._idle: dict[Block, None] = {}  # oldest first

    def __len__(self) -> int:
        return len(self._idle)

    def take(self, size: int) -> Block | None:
        if size not in self.by_size:
            self.misses[size] += 1
            return None
        self.hits[size] += 1
        return self._remove(self.by_size[size], -1)  # the one that is still in cache

    def put(self, block: Block) -> None:
        self._idle[block] = None
        self.by_size.setdefault(block.size, []).append(block)
        self.nbytes += block.size
        if len(self._idle) > _MAX_IDLE_BLOCKS:
            self.evict_oldest()

    def evict_oldest(self) -> None:
        discard(self._remove(self.by_size[next(iter(self._idle)).size], 0))

    def evict_all(self) -> None:
        while self._idle:
            self.evict_oldest()

    def _remove(self, alike: list[Block], index: int) -> Block:
        block = alike.pop(index)
        del self._idle[block]
        if not alike:
            del self.by_size[block.size]
        self.nbytes -= block.size
        return block


def discard(block: Block) -> None:
    for forget in block.on_discard:
        forget(block)
    if block.is_slow_to_close:
        asyncio.get_running_loop().run_in_executor(None, block.close)
    else:
        block.close()
