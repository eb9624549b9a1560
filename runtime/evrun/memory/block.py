"""One piece of memory that a device can map."""

import ctypes
import fcntl
import itertools
import mmap
import os
from collections.abc import Callable

import numpy as np

from evkernels.packing import Bytes

# Above this many bytes, work on memory moves off the event loop.
LARGE = 4 << 20
DESCRIPTORS_PER_BLOCK = 2  # mmap keeps a copy of its own

_SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
_PUNCH_HOLE_KEEP_SIZE = 3
_libc = ctypes.CDLL(None)
_ids = itertools.count(1)


class Block:
    """A sealed memfd of our own, or memory that a client gave us."""

    def __init__(self, size: int, foreign_fd: int | None = None, writable: bool = True) -> None:
        """A `foreign_fd` stays the caller's."""
        self.id = next(_ids)
        self.size = size
        self.writable = writable
        self.is_foreign = foreign_fd is not None
        self.is_reusable = not self.is_foreign
        self._is_exposed = False
        self.last_user: object = None
        self.on_discard: set[Callable[[Block], None]] = set()
        if foreign_fd is None:
            self.fd = os.memfd_create("evrun", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        else:
            self.fd = os.dup(foreign_fd)
        try:
            if foreign_fd is None:
                os.ftruncate(self.fd, size)
                fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, _SEALS)
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            self._bytes = np.frombuffer(mmap.mmap(self.fd, size, access=access), np.uint8)
        except OSError:
            os.close(self.fd)
            raise

    def cpu_bytes(self, offset: int, size: int) -> Bytes:
        """The one way for the daemon's CPU to reach this memory."""
        return self._bytes[offset : offset + size]

    def expose(self) -> int:
        """The descriptor, for a client. Nothing can make it let go, so nobody else gets this."""
        self._is_exposed, self.is_reusable = True, False
        return self.fd

    def commit(self) -> None:
        """Takes the pages now, so that a shortage is an error here and never a SIGBUS later."""
        os.posix_fallocate(self.fd, 0, self.size)

    def clear(self) -> None:
        self.cpu_bytes(0, self.size).fill(0)

    def close(self) -> None:
        if self._is_exposed and not self.is_foreign:
            # The client's mapping would keep the pages. mmap.madvise would hold the GIL.
            span = ctypes.c_long(0), ctypes.c_long(self.size)
            _libc.fallocate(self.fd, _PUNCH_HOLE_KEEP_SIZE, *span)
        del self._bytes
        os.close(self.fd)
