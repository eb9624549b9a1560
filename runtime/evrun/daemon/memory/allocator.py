"""Hands out buffers that have been paid for, and keeps the idle ones within the budget."""

import asyncio
import contextlib
import functools
import mmap
from collections.abc import Awaitable, Callable, Iterator

from evkernels.errors import shown
from evkernels.tiles import round_up
from evrun.daemon.memory.block import LARGE, Block
from evrun.daemon.memory.budget import Account, Budget, Charge, Use
from evrun.daemon.memory.buffer import Buffer, Leases, Usage
from evrun.daemon.memory.dma_heap import CMA_HEAPS, DmaHeap
from evrun.daemon.memory.imported import ImportedBlock, ImportedMemory
from evrun.daemon.memory.pool import Pool, discard
from evrun.errors import ResourceExhausted, Unsupported


class _HostRefused(ResourceExhausted):
    """The host has no memory or descriptors left. Evicting idle blocks may be enough."""


@functools.lru_cache(maxsize=256)
def size_class(size: int) -> int:
    """Whole pages, in eight steps to each doubling, so that similar sizes share blocks."""
    return round_up(max(size, 1), max(mmap.PAGESIZE, 1 << max(size.bit_length() - 4, 0)))


class Allocator:
    def __init__(self, budget: Budget, max_buffers: int, heap: DmaHeap | None = None) -> None:
        """With a `heap`, all memory comes from it, for both targets."""
        self._heap = heap
        # Makes a device let go of freed blocks, and says whether it had any.
        self.unpin: Callable[[], Awaitable[bool]] | None = None
        self.usage = Usage()
        self.pool = Pool()
        self.budget = budget
        self._max_buffers = max_buffers
        self._buffers = 0
        budget.on_heap_change = self.evict_to_fit

    def require_room(self) -> None:
        """Workspaces skip this check, and so does a client's only scratch: jobs need them."""
        if self._buffers >= self._max_buffers:
            raise ResourceExhausted(f"buffers: the daemon already holds {self._max_buffers}")

    async def allocate_for(self, size: int, account: Account) -> Buffer:
        """A client's own buffer, of zeros."""
        with _charge_for(size_class(size), size, account) as charge:
            return await self.allocate(size, charge)

    async def allocate(self, size: int, charge: Charge, user: object = None) -> Buffer:
        """A buffer of zeros; or, given a `user`, of zeros or that same user's old bytes.

        The charge must cover its size class. The buffer holds it until its memory has returned.
        """
        if buffer := self.allocate_now(size, charge, user):
            return buffer
        buffer, preparation = self._take(size, charge, user)
        try:
            if preparation:
                await _prepare_in_a_thread(buffer, preparation)
        except _HostRefused:
            had_idle = bool(self.pool)
            self.pool.evict_all()
            if not ((self.unpin and await self.unpin()) or had_idle):
                raise
            return await self.allocate(size, charge, user)
        return buffer

    def allocate_now(self, size: int, charge: Charge, user: object = None) -> Buffer | None:
        """The same without waiting, or None if that could block the event loop."""
        if size > LARGE or (self._heap and size_class(size) not in self.pool.by_size):
            return None
        buffer, preparation = self._take(size, charge, user)
        try:
            if preparation:
                with _freed_on_failure(buffer):
                    preparation()
        except _HostRefused:
            return None  # `allocate` makes room
        return buffer

    async def adopt(self, imported: ImportedMemory, account: Account) -> Buffer:
        size = imported.size
        # The driver gives the EV74 the first page's address, and never checks where the rest are.
        if self._heap and imported.exporter not in CMA_HEAPS:
            given = "a memfd" if imported.is_memfd else f"one from {shown(imported.exporter)}"
            raise Unsupported(
                "fd",
                f"the cvu device needs a contiguous dma-buf, from /dev/dma_heap/{CMA_HEAPS[0]}; "
                f"got {given}",
            )
        with _charge_for(size, size, account) as charge:
            buffer = self._own(self._new_block(size, lambda: ImportedBlock(imported)), size, charge)
        if imported.is_memfd and imported.writable:
            await _prepare_in_a_thread(buffer, buffer.block.commit)
        return buffer

    def evict_to_fit(self, more: int = 0) -> None:
        """Idle blocks may stay only in the part of the budget that nothing else fills."""
        room = self.budget.limit - self.budget.heap_bytes - self.usage.owned_bytes - more
        while self.pool and self.pool.nbytes > room:
            self.pool.evict_oldest()

    def mark_staging(self, buffer: Buffer) -> None:
        """For a buffer that has been exposed, and so will be discarded, not pooled."""
        buffer.is_staging = True
        self.usage.staging_bytes += buffer.block.size

        def unmark(block: Block) -> None:
            self.usage.staging_bytes -= block.size

        buffer.block.on_discard.add(unmark)

    def _take(
        self, size: int, charge: Charge, user: object
    ) -> tuple[Buffer, Callable[[], None] | None]:
        """A buffer, and what must be done to it before anyone sees it."""
        block_size = size_class(size)
        if block := self.pool.take(block_size):
            preparation = None if user is not None and block.last_user is user else block.clear
        else:
            make = self._heap.new_block if self._heap else Block
            block = self._new_block(block_size, lambda: make(block_size))
            preparation = block.commit
        block.last_user = user
        return self._own(block, size, charge), preparation

    def _new_block(self, size: int, make: Callable[[], Block]) -> Block:
        pool = self.pool
        self.evict_to_fit(size)
        while pool and self._buffers + len(pool) >= self._max_buffers:
            pool.evict_oldest()
        while True:
            try:
                return make()
            except OSError as error:
                if not pool:
                    raise _host_refused(size, error) from None
                pool.evict_oldest()

    def _own(self, block: Block, size: int, charge: Charge) -> Buffer:
        charge.retain()
        self.usage.owned_bytes += block.size
        self._buffers += 1

        def give_back() -> None:
            charge.release()
            self.usage.owned_bytes -= block.size
            self._buffers -= 1
            if block.is_reusable:
                self.pool.put(block)
            else:
                discard(block)

        return Buffer(block, size, charge.account, self.usage, give_back)


async def _prepare_in_a_thread(buffer: Buffer, action: Callable[[], None]) -> None:
    with _freed_on_failure(buffer):
        # The thread cannot be cancelled, so it holds a lease of its own.
        leases = Leases([buffer])
        running = asyncio.get_running_loop().run_in_executor(None, action)
        running.add_done_callback(lambda _: leases.release())
        await asyncio.shield(running)


@contextlib.contextmanager
def _freed_on_failure(buffer: Buffer) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        buffer.block.is_reusable = False
        buffer.free()
        if isinstance(error, OSError):
            raise _host_refused(buffer.size, error) from None
        raise


def _host_refused(size: int, error: OSError) -> ResourceExhausted:
    return _HostRefused(f"the host could not supply a buffer of {size} bytes: {error.strerror}")


def _charge_for(nbytes: int, asked: int, account: Account) -> Charge:
    return account.making_room(lambda: Charge(account, Use.BUFFERS, nbytes, asked))
