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
from evrun.daemon.memory.bulk import InPieces, run_in_bulk
from evrun.daemon.memory.dma_heap import CMA_HEAPS, MLA_EXPORTERS, DmaHeap
from evrun.daemon.memory.imported import ImportedBlock, ImportedMemory
from evrun.daemon.memory.pool import Pool
from evrun.daemon.memory.validity import PREPAID_BYTES
from evrun.errors import ResourceExhausted, Unsupported

# The most heap that a client's buffer takes: with its block, its handle, its lists of pending
# accesses, one open map and one invalid span. A test compares this with the truth.
RECORD_BYTES = 4480 + PREPAID_BYTES
_MOST_RETRIES = 3
_MOST_CLOSING_BYTES = 4 << 20  # past this, new pages are taken only as fast as those return


class _HostRefused(ResourceExhausted):
    """The host has no memory or descriptors left. Evicting idle blocks may be enough."""


@functools.lru_cache(maxsize=256)
def size_class(size: int) -> int:
    """Whole pages, in eight steps to each doubling, so that similar sizes share blocks."""
    return round_up(max(size, 1), max(mmap.PAGESIZE, 1 << max(size.bit_length() - 4, 0)))


class Allocator:
    def __init__(self, budget: Budget, max_buffers: int, heap: DmaHeap | None = None) -> None:
        """With a `heap`, all memory comes from it, for every target."""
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
        with _charge_for(size_class(size), size, account) as charge, _record_for(account) as record:
            return await self.allocate(size, charge, record=record)

    async def allocate(
        self, size: int, charge: Charge, user: object = None, record: Charge | None = None
    ) -> Buffer:
        """A buffer of zeros; or, given a `user`, of zeros or that same user's old bytes.

        The charge must cover its size class. The buffer holds it until its memory has returned,
        and likewise `record`, which is as for `Buffer`.
        """
        if buffer := self.allocate_now(size, charge, user, record):
            return buffer
        retries = _MOST_RETRIES
        while True:
            try:
                buffer, preparation = self._take(size, charge, user, record)
                if preparation:
                    await _prepare_in_a_thread(buffer, preparation)
                return buffer
            except _HostRefused:
                retries -= 1
                if retries < 0 or not await self._return_spare_memory():
                    raise

    def allocate_now(
        self, size: int, charge: Charge, user: object = None, record: Charge | None = None
    ) -> Buffer | None:
        """The same without waiting, or None if that could block the event loop."""
        pool, block_size = self.pool, size_class(size)
        if size > LARGE and not pool.has_block_of(user, block_size):
            return None
        if block_size not in pool.by_size and (
            self._heap or pool.closing_bytes > _MOST_CLOSING_BYTES
        ):
            return None
        try:
            buffer, preparation = self._take(size, charge, user, record)
            if preparation:
                with _freed_on_failure(buffer):
                    preparation()
        except _HostRefused:
            return None  # `allocate` makes room
        return buffer

    def lend_now(self, size: int, charge: Charge, user: object) -> Block | None:
        """Like `allocate_now`, for memory that needs no record because only a device uses it.

        It counts as leased until `end_loan`, and the caller must hold the charge until then.
        """
        block_size = size_class(size)
        alike = self.pool.by_size.get(block_size)
        if alike and user and alike[-1].last_user is user:
            block = self.pool.take(block_size, user)
            self.usage.owned_bytes += block_size
            self.usage.leased_bytes += block_size
            self._buffers += 1
            return block
        buffer = self.allocate_now(size, charge, user)
        return self._as_loan(buffer, charge) if buffer else None

    async def lend(self, size: int, charge: Charge, user: object) -> Block:
        return self._as_loan(await self.allocate(size, charge, user), charge)

    def end_loan(self, block: Block) -> None:
        self.usage.leased_bytes -= block.size
        self._take_back(block)

    async def adopt(self, imported: ImportedMemory, account: Account) -> Buffer:
        size = imported.size
        # The driver gives the EV74 the first page's address, and never checks where the rest are.
        is_foreign = self._heap is not None and imported.exporter not in CMA_HEAPS
        if is_foreign and imported.exporter not in MLA_EXPORTERS:
            given = "a memfd" if imported.is_memfd else f"one from {shown(imported.exporter)}"
            raise Unsupported(
                "fd",
                f"the cvu device needs a contiguous dma-buf, from /dev/dma_heap/{CMA_HEAPS[0]}; "
                f"got {given}",
            )
        with _charge_for(size, size, account) as charge, _record_for(account) as record:
            block = self._new_block(size, lambda: ImportedBlock(imported))
            if is_foreign:
                block.foreign_heap = imported.exporter
            buffer = self._own(block, size, charge, record)
        if imported.is_memfd and imported.writable:
            await _prepare_in_a_thread(buffer, InPieces(block.committing(), size))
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

    async def _return_spare_memory(self) -> bool:
        """Says whether there was any."""
        had_idle = bool(self.pool)
        self.pool.evict_all(at_once=False)
        had_closing = await self.pool.wait_for_closing()
        return (self.unpin is not None and await self.unpin()) or had_idle or had_closing

    def _take(
        self, size: int, charge: Charge, user: object, record: Charge | None
    ) -> tuple[Buffer, Callable[[], None] | None]:
        """A buffer, and what must be done to it before anyone sees it."""
        block_size = size_class(size)
        preparation: Callable[[], None] | None
        if block := self.pool.take(block_size, user):
            is_own = user is not None and block.last_user is user
            preparation = None if is_own else InPieces(block.clearing(), block_size)
        else:
            make = self._heap.new_block if self._heap else Block
            block = self._new_block(block_size, lambda: make(block_size))
            # A heap gives all of a block's memory in one call.
            preparation = block.commit if self._heap else InPieces(block.committing(), block_size)
        block.last_user = user
        return self._own(block, size, charge, record), preparation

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

    def _own(self, block: Block, size: int, charge: Charge, record: Charge | None) -> Buffer:
        charge.retain()
        if record:
            record.retain()
        self.usage.owned_bytes += block.size
        self._buffers += 1

        def give_back() -> None:
            charge.release()
            if record:
                record.release()
            self._take_back(block)

        return Buffer(block, size, charge.account, self.usage, give_back, record)

    def _as_loan(self, buffer: Buffer, charge: Charge) -> Block:
        """The buffer is dropped, and so never gives its block back."""
        charge.release()
        self.usage.leased_bytes += buffer.block.size
        return buffer.block

    def _take_back(self, block: Block) -> None:
        self.usage.owned_bytes -= block.size
        self._buffers -= 1
        if block.is_reusable:
            self.pool.put(block)
        else:
            self.pool.discard(block)


async def _prepare_in_a_thread(buffer: Buffer, action: Callable[[], None]) -> None:
    with _freed_on_failure(buffer):
        # The thread cannot be cancelled, so it holds a lease of its own.
        leases = Leases([buffer])
        running = run_in_bulk(buffer.account, action, buffer.block.size)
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


def _record_for(account: Account) -> Charge:
    return account.making_room(lambda: Charge(account, Use.PLANS, RECORD_BYTES))
