"""Result blocks: shared memory that a large result keeps, so that it is not copied out of staging.

A block is this process's own memfd, which the daemon adopts as staging. Its pages therefore outlast
the session and the daemon. Blocks are few. When none is free, a result is copied out of an arena.
"""

import mmap
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable

import numpy as np

from evkernels.packing import Bytes
from evkernels.tiles import round_up
from evrun import memfd
from evrun.client.transfer.mapping import Mapping
from evrun.v1 import session_pb2 as pb

LEAST_RESULT_BYTES = 128 << 10  # a smaller one is copied about as quickly as a block is lent
_MISSES_FOR_A_BLOCK = 3  # making one costs many copies, so a size must first recur
_MOST_BLOCKS = 32  # of a session
_MOST_IN_PROCESS = 256  # including those that only a kept result still holds

# Sends a descriptor for the daemon to adopt, and calls back with the reply if it does.
Offer = Callable[[int, Callable[[pb.Reply], None]], None]

_in_process = weakref.WeakSet["ResultBlock"]()
_no_fork = threading.RLock()  # a fork holds it too


class ResultBlock:
    """It holds one output, so that a kept result pins no other's memory."""

    def __init__(self, fd: int, size: int) -> None:
        self.size = size
        self.handle = 0  # until the daemon has adopted it
        self.is_taken = False  # by a command that has not been answered
        self.is_retired = False  # no command may take it again
        self.was_used = True  # since the last sweep
        self._shared = Mapping(fd, size, writable=True)
        self._copy_on_write = Mapping(fd, size, writable=True, is_private=True)  # for a fork
        self.memory: Bytes = np.asarray(self._shared)
        self._lent: Callable[[], Bytes | None] = lambda: None
        with _no_fork:
            _in_process.add(self)

    @property
    def __array_interface__(self) -> dict[str, object]:
        return self._shared.__array_interface__

    @property
    def is_free(self) -> bool:
        return self._lent() is None and not (self.is_taken or self.is_retired)

    def lend(self, size: int) -> Bytes:
        """The block is not free again until this array has gone, with everything made from it."""
        # A view's base is the last array in the chain. Here that is `whole`, as we are not one.
        whole: Bytes = np.asarray(self)
        with _no_fork:
            self._lent = weakref.ref(whole)
        return whole[:size]

    def stop_sharing_if_lent(self) -> None:
        """Nothing writes the file again, so each process's changes can be its own."""
        if self._lent() is not None:
            self.is_retired = True
            self._copy_on_write.move_over(self._shared)


class ResultBlocks:
    """A session's blocks. Its queue adds one whenever a size is `wanted`."""

    def __init__(self, most_bytes: int, free: Callable[[int], None]) -> None:
        self.are_adopted = False  # an older daemon adopts none, nor does a device of dma-bufs
        self.wanted = 0
        self._most_bytes = most_bytes
        self._free = free
        self._blocks: list[ResultBlock] = []  # oldest first, so that a loop's commands repeat
        self._misses = Counter[int]()  # by size, since the last sweep

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def take(self, nbytes: int) -> ResultBlock | None:
        size = _block_size(nbytes)
        for block in self._blocks:
            if block.size == size and block.handle and block.is_free:
                block.is_taken = block.was_used = True
                return block
        self._misses[size] += 1
        if self._misses[size] >= _MISSES_FOR_A_BLOCK and self._has_room_for(size):
            self.wanted = size
        return None

    def give_back(self, block: ResultBlock) -> None:
        """Call this only once the command that took it has been answered."""
        block.is_taken = False
        if block.is_retired:
            self._drop(block)

    def add_wanted(self, offer: Offer) -> None:
        size, self.wanted = self.wanted, 0
        del self._misses[size]
        with open(memfd.create("evrun-result"), "rb", buffering=0) as file:
            fd = file.fileno()
            os.posix_fallocate(fd, 0, size)  # so that the pages are charged to this process
            memfd.seal(fd, memfd.F_SEAL_SHRINK | memfd.F_SEAL_GROW)
            block = ResultBlock(fd, size)
            self._blocks.append(block)
            offer(fd, lambda reply: self._on_adopted(block, reply.allocated.handle))

    def sweep(self) -> None:
        """Lets go of the blocks that no command has taken since the last sweep."""
        self._misses.clear()
        for block in list(self._blocks):
            if not (block.was_used or block.is_taken):
                self._drop(block)
            block.was_used = False

    def trim(self) -> bool:
        """Lets go of every block that no command has, and returns whether there was one."""
        spare = [block for block in self._blocks if not block.is_taken]
        for block in spare:
            self._drop(block)
        self.wanted = 0
        self._misses.clear()
        return bool(spare)

    def close(self) -> None:
        self._blocks.clear()
        self.wanted = 0

    def _has_room_for(self, size: int) -> bool:
        """Not while one awaits the daemon. If that is refused, it stays until it is swept."""
        blocks = self._blocks
        return (
            self.are_adopted
            and len(blocks) < _MOST_BLOCKS
            and len(_in_process) < _MOST_IN_PROCESS
            and all(block.handle for block in blocks)
            and size + sum(block.size for block in blocks) <= self._most_bytes
        )

    def _on_adopted(self, block: ResultBlock, handle: int) -> None:
        block.handle = handle
        if block not in self._blocks:
            self._free(handle)

    def _drop(self, block: ResultBlock) -> None:
        """A result that is in it keeps its pages."""
        self._blocks.remove(block)
        if block.handle:
            self._free(block.handle)


def _block_size(nbytes: int) -> int:
    """Whole pages, in eight steps to each doubling, so that similar sizes share blocks."""
    return round_up(nbytes, max(mmap.PAGESIZE, 1 << (nbytes.bit_length() - 4)))


def _before_fork() -> None:
    _no_fork.acquire()
    for block in _in_process:
        block.stop_sharing_if_lent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_no_fork.release, after_in_child=_no_fork.release
    )
