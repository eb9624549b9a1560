"""Hands out buffers from a pool of blocks, within the budget and each account's quota."""

import asyncio
import mmap
from collections.abc import Callable
from dataclasses import dataclass

from evkernels.tiles import round_up
from evrun.errors import ResourceExhausted
from evrun.memory.block import LARGE, Block
from evrun.memory.buffer import Buffer, Leases, Usage

_MAX_IDLE_BLOCKS = 512


@dataclass(slots=True, eq=False)
class Account:
    """A share of the device's memory."""

    limit: int
    used: int = 0


def size_class(size: int) -> int:
    """Whole pages, in eight steps to each doubling, so that similar sizes share blocks."""
    return round_up(max(size, 1), max(mmap.PAGESIZE, 1 << max(size.bit_length() - 4, 0)))


class Allocator:
    def __init__(self, budget: int) -> None:
        self.usage = Usage()
        self._budget = budget
        self._idle: dict[Block, None] = {}  # oldest first
        self._idle_by_size: dict[int, list[Block]] = {}

    async def allocate(self, size: int, account: Account, user: object = None) -> Buffer:
        """A buffer of zeros; or, given a `user`, of zeros or that same user's old bytes."""
        block_size = size_class(size)
        self._check_limits(size, block_size, account)
        try:
            block, is_new = self._take(block_size)
        except OSError as error:
            raise _host_refused(size, error) from None
        account.used += block_size
        self.usage.allocated_bytes += block_size
        usable = not is_new

        def give_back() -> None:
            account.used -= block_size
            self.usage.allocated_bytes -= block_size
            if usable:
                self._pool(block)
            else:
                _discard(block)

        buffer = Buffer(block, size, self.usage, give_back)
        try:
            if is_new:
                await _prepare(buffer, block.commit)
            elif user is None or block.last_user is not user:
                await _prepare(buffer, block.clear)
        except BaseException as error:
            buffer.free()
            if isinstance(error, OSError):
                raise _host_refused(size, error) from None
            raise
        usable, block.last_user = True, user
        return buffer

    def close(self) -> None:
        while self._idle:
            self._evict_oldest()

    def _check_limits(self, size: int, block_size: int, account: Account) -> None:
        for name, used, limit in (
            ("session_memory_bytes", account.used, account.limit),
            ("memory_bytes", self.usage.allocated_bytes, self._budget),
        ):
            if used + block_size > limit:
                raise ResourceExhausted(
                    f"{name}: {size} more bytes do not fit; {used} of {limit} are in use"
                )

    def _take(self, size: int) -> tuple[Block, bool]:
        if size in self._idle_by_size:
            return self._unpool(self._idle_by_size[size][-1]), False  # the one still in cache
        while self.usage.allocated_bytes + self.usage.pooled_bytes + size > self._budget:
            self._evict_oldest()
        while True:
            try:
                return Block(size), True
            except OSError:
                if not self._idle:
                    raise
                self._evict_oldest()

    def _pool(self, block: Block) -> None:
        self._idle[block] = None
        self._idle_by_size.setdefault(block.size, []).append(block)
        self.usage.pooled_bytes += block.size
        if len(self._idle) > _MAX_IDLE_BLOCKS:
            self._evict_oldest()

    def _unpool(self, block: Block) -> Block:
        del self._idle[block]
        alike = self._idle_by_size[block.size]
        alike.remove(block)
        if not alike:
            del self._idle_by_size[block.size]
        self.usage.pooled_bytes -= block.size
        return block

    def _evict_oldest(self) -> None:
        _discard(self._unpool(next(iter(self._idle))))


async def _prepare(buffer: Buffer, action: Callable[[], None]) -> None:
    if buffer.block.size <= LARGE:
        action()
        return
    # The thread cannot be cancelled, so it holds a lease of its own.
    leases = Leases([buffer])
    running = asyncio.get_running_loop().run_in_executor(None, action)
    running.add_done_callback(lambda _: leases.release())
    await asyncio.shield(running)


def _discard(block: Block) -> None:
    for forget in block.on_discard:
        forget(block)
    if block.size <= LARGE:
        block.close()
    else:
        asyncio.get_running_loop().run_in_executor(None, block.close)


def _host_refused(size: int, error: OSError) -> ResourceExhausted:
    return ResourceExhausted(
        f"the host could not supply a buffer of {size} bytes: {error.strerror}"
    )
