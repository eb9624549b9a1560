"""A daemon's buffer, mapped into this process."""

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

import numpy as np

from evkernels.packing import Bytes
from evrun.dma_buf import accessing
from evrun.errors import ResourceExhausted

_COHERENT = contextlib.nullcontext()


class SharedMemory:
    def __init__(self, fd: int, size: int, writable: bool, needs_sync: bool) -> None:
        """It takes `fd`, and keeps it only to sync a dma-buf."""
        self.needs_sync = needs_sync
        self._fd = fd
        close = weakref.finalize(self, os.close, fd)
        close.atexit = False
        self.bytes: Bytes = np.asarray(_Mapping(fd, size, writable))
        if not needs_sync:
            close()

    def access(self, writes: bool) -> contextlib.AbstractContextManager[None]:
        """The bracket for touching `bytes`."""
        return accessing(self._fd, writes) if self.needs_sync else _COHERENT


class _Mapping:
    """Lasts as long as any array of it. Python's own mmap would hold a descriptor all that time,
    and most programs may have only 1024."""

    def __init__(self, fd: int, size: int, writable: bool) -> None:
        protection, length = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0), max(size, 1)
        address = _libc().mmap(None, length, protection, mmap.MAP_SHARED, fd, 0)
        if address == ctypes.c_void_p(-1).value:
            cause = os.strerror(ctypes.get_errno())
            raise ResourceExhausted(f"this process could not map {size} bytes: {cause}")
        weakref.finalize(self, _libc().munmap, address, length).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, not writable),
        }


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    span = (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.argtypes = (*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = span
    return libc
