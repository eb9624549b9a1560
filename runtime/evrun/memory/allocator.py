"""Hands out buffers, within the budget and each account's quota."""

import asyncio
import mmap
from collections.abc import Callable
from dataclasses import dataclass

from evkernels.tiles import round_up
from evrun.errors import ResourceExhausted
from evrun.memory.block import LARGE, Block
from evrun.memory.buffer import Buffer, Leases, Usage
from evrun.memory.foreign import Foreign
from evrun.memory.pool import Pool, discard


@dataclass(slots=True, eq=False)
class Account:
    """A share of the device's memory."""

    limit: int
    used: int = 0


def size_class(size: int) -> int:
    """Whole pages, in eight steps to each doubling, so that similar sizes share blocks."""
    return round_up(max(size, 1), max(mmap.PAGESIZE, 1 << max(size.bit_length() - 4, 0)))


class Allocator:
    def __init__(self, budget: int, max_buffers: int) -> None:
        self.usage = Usage()
        self.pool = Pool()
        self._budget = budget
        self._max_buffers = max_buffers
        self._buffers = 0

    def require_room(self) -> None:
        """For all but workspaces: there is one of those a device, and a job must not lack it."""
        if self._buffers >= self._max_buffers:
            raise ResourceExhausted(f"buffers: the daemon already holds {self._max_buffers}")

    async def allocate(self, size: int, account: Account, user: object = None) -> Buffer:
        """A buffer of zeros; or, given a `user`, of zeros or that same user's old bytes."""
        block_size = size_class(size)
        self._check_limits(size, block_size, account)
        pooled = self.pool.take(block_size)
        block = pooled or self._new_block(block_size, lambda: Block(block_size))
        buffer = self._own(block, size, account)
        if not pooled:
            await _prepare(buffer, block.commit)
        elif user is None or block.last_user is not user:
            await _prepare(buffer, block.clear)
        block.last_user = user
        return buffer

    async def adopt(self, foreign: Foreign, account: Account) -> Buffer:
        size = foreign.size
        self._check_limits(size, size, account)
        block = self._new_block(size, lambda: Block(size, foreign.fd, foreign.writable))
        buffer = self._own(block, size, account)
        if foreign.is_memfd and foreign.writable:
            await _prepare(buffer, block.commit)
        return buffer

    def mark_staging(self, buffer: Buffer) -> None:
        buffer.is_staging = True
        self.usage.staging_bytes += buffer.block.size

        def unmark(block: Block) -> None:
            self.usage.staging_bytes -= block.size

        buffer.block.is_reusable = False
        buffer.block.on_discard.add(unmark)

    def _check_limits(self, size: int, block_size: int, account: Account) -> None:
        for name, used, limit in (
            ("session_memory_bytes", account.used, account.limit),
            ("memory_bytes", self.usage.owned_bytes, self._budget),
        ):
            if used + block_size > limit:
                raise ResourceExhausted(
                    f"{name}: {size} more bytes do not fit; {used} of {limit} are in use"
                )

    def _new_block(self, size: int, make: Callable[[], Block]) -> Block:
        pool = self.pool
        while pool and (
            self.usage.owned_bytes + pool.nbytes + size > self._budget
            or self._buffers + len(pool) >= self._max_buffers
        ):
            pool.evict_oldest()
        while True:
            try:
                return make()
            except OSError as error:
                if not pool:
                    raise _host_refused(size, error) from None
                pool.evict_oldest()

    def _own(self, block: Block, size: int, account: Account) -> Buffer:
        def charge(count: int) -> None:
            account.used += count * block.size
            self.usage.owned_bytes += count * block.size
            self._buffers += count

        def give_back() -> None:
            charge(-1)
            if block.is_reusable:
                self.pool.put(block)
            else:
                discard(block)

        charge(1)
        return Buffer(block, size, self.usage, give_back)


async def _prepare(buffer: Buffer, action: Callable[[], None]) -> None:
    """If it fails, the buffer is freed."""
    try:
        if buffer.block.size <= LARGE:
            action()
            return
        # The thread cannot be cancelled, so it holds a lease of its own.
        leases = Leases([buffer])
        running = asyncio.get_running_loop().run_in_executor(None, action)
        running.add_done_callback(lambda _: leases.release())
        await asyncio.shield(running)
    except BaseException as error:
        buffer.block.is_reusable = False
        buffer.free()
        if isinstance(error, OSError):
            raise _host_refused(buffer.size, error) from None
        raise


def _host_refused(size: int, error: OSError) -> ResourceExhausted:
    return ResourceExhausted(
        f"the host could not supply a buffer of {size} bytes: {error.strerror}"
    )
