"""One piece of memory that a device can map."""

import asyncio
import ctypes
import fcntl
import itertools
import mmap
import os
from collections.abc import Callable

import numpy as np

from evkernels.packing import Bytes
from evrun import memfd
from evrun.daemon.memory.bulk import CLOSED_PIECE_BYTES, InPieces, Pieces, slices

# Above this many bytes, work on memory moves off the event loop. Filling them takes a millisecond.
LARGE = 2 << 20
DESCRIPTORS_PER_BLOCK = 2  # mmap keeps a copy of its own

_SEALS = memfd.F_SEAL_SHRINK | memfd.F_SEAL_GROW | memfd.F_SEAL_SEAL
_PUNCH_HOLE_KEEP_SIZE = 3
libc = ctypes.CDLL(None)
_ids = itertools.count(1)


class Block:
    """A sealed memfd of our own. Subclasses are the other kinds."""

    is_imported = False
    writable = True
    needs_sync = False  # a dma-buf does: see `cpu_access`
    foreign_heap: str | None = None  # where it is from, if the ev74 target's device cannot use it

    def __init__(self, size: int) -> None:
        self.id = next(_ids)
        self.size = size
        self.fd = -1
        self.is_reusable = not self.is_imported
        self.last_user: object = None
        self.on_discard: set[Callable[[Block], None]] = set()
        self.cpu_turn = asyncio.Lock()
        self._is_exposed = False
        self._create()

    def cpu_bytes(self, offset: int, size: int) -> Bytes:
        return self._bytes[offset : offset + size]

    def expose(self) -> int:
        """The descriptor, for a client. It may keep its mapping, so the block is never reused."""
        self._is_exposed, self.is_reusable = True, False
        return self.fd

    def copy_out(self, offset: int, size: int) -> bytes:
        if self.needs_sync:
            return self.cpu_bytes(offset, size).tobytes()
        return os.pread(self.fd, size, offset)  # which, unlike that, does not hold the GIL

    def commit(self) -> None:
        InPieces(self.committing(), self.size)()

    def close(self) -> None:
        InPieces(self.closing(), self.size)()

    def committing(self) -> Pieces[None]:
        """Takes the pages now, so that a shortage is an error here and never a SIGBUS later."""
        for offset, size in slices(self.size):
            os.posix_fallocate(self.fd, offset, size)
            yield

    def clearing(self) -> Pieces[None]:
        for offset, size in slices(self.size):
            self.cpu_bytes(offset, size).fill(0)
            yield

    def closing(self) -> Pieces[None]:
        if self.fd < 0:
            return
        # Unmapping many pages at once would hold a lock that the event loop's malloc needs.
        if self._is_exposed or self.size > LARGE:
            yield from self._giving_up_pages()
        del self._bytes
        os.close(self.fd)

    def _create(self) -> None:
        fd = memfd.create("evrun")
        try:
            os.ftruncate(fd, self.size)
            fcntl.fcntl(fd, memfd.F_ADD_SEALS, _SEALS)
        except OSError:
            os.close(fd)
            raise
        self._map(fd)

    def _map(self, fd: int) -> None:
        """It takes `fd`, even if it fails."""
        access = mmap.ACCESS_WRITE if self.writable else mmap.ACCESS_READ
        try:
            self._bytes = np.frombuffer(mmap.mmap(fd, self.size, access=access), np.uint8)
        except OSError:
            os.close(fd)
            raise
        self.fd = fd

    def _giving_up_pages(self) -> Pieces[None]:
        # A client's mapping would keep the pages. mmap.madvise would hold the GIL.
        for span in slices(self.size, CLOSED_PIECE_BYTES):
            libc.fallocate(self.fd, _PUNCH_HOLE_KEEP_SIZE, *map(ctypes.c_long, span))
            yield
