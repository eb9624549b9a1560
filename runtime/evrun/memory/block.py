"""One piece of memory that a device can map."""

import fcntl
import itertools
import mmap
import os
from collections.abc import Callable

import numpy as np

from evkernels.packing import Bytes

# Above this many bytes, work on memory moves off the event loop.
LARGE = 4 << 20

_SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
_ids = itertools.count(1)


class Block:
    """A memfd of fixed size."""

    def __init__(self, size: int) -> None:
        self.id = next(_ids)
        self.size = size
        self.last_user: object = None
        self.on_discard: set[Callable[[Block], None]] = set()
        self.fd = os.memfd_create("evrun", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(self.fd, size)
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, _SEALS)
            self._bytes = np.frombuffer(mmap.mmap(self.fd, size), np.uint8)
        except OSError:
            os.close(self.fd)
            raise

    def cpu_bytes(self, offset: int, size: int) -> Bytes:
        """The one way for the daemon's CPU to reach this memory."""
        return self._bytes[offset : offset + size]

    def commit(self) -> None:
        """Takes the pages now, so that a shortage is an error here and never a SIGBUS later."""
        os.posix_fallocate(self.fd, 0, self.size)

    def clear(self) -> None:
        self.cpu_bytes(0, self.size).fill(0)

    def close(self) -> None:
        del self._bytes
        os.close(self.fd)
