"""Maps files into this process without keeping their descriptors.

Python's own mmap holds one for as long as it lasts, and most programs may have only 1024.
"""

import ctypes
import functools
import mmap
import os
import weakref

from evrun import memfd
from evrun.errors import ResourceExhausted

_FAILED = ctypes.c_void_p(-1).value
_MREMAP_MAYMOVE, _MREMAP_FIXED = 1, 2


class Mapping:
    """`np.asarray` gives its bytes, and it lasts as long as any array of them."""

    def __init__(self, fd: int, size: int, writable: bool, is_private: bool = False) -> None:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        sharing = mmap.MAP_PRIVATE if is_private else mmap.MAP_SHARED
        self._length = max(size, 1)
        self._address = _checked(_libc().mmap(None, self._length, protection, sharing, fd, 0), size)
        self._unmap = weakref.finalize(self, _libc().munmap, self._address, self._length)
        self._unmap.atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self._address, not writable),
        }

    def move_over(self, other: "Mapping") -> None:
        """Takes the place of one of the same size, in one step. Only `other` may be used after."""
        length, flags = self._length, _MREMAP_MAYMOVE | _MREMAP_FIXED
        if self._unmap.detach():
            _checked(_libc().mremap(self._address, length, length, flags, other._address), length)


def _checked(address: int, size: int) -> int:
    if address == _FAILED:
        cause = os.strerror(ctypes.get_errno())
        raise ResourceExhausted(f"this process could not map {size} bytes: {cause}")
    return address


@functools.cache
def _libc() -> ctypes.CDLL:
    libc, extent = memfd.libc(), (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.argtypes = (*extent, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    libc.mremap.argtypes = (*extent, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    libc.mmap.restype = libc.mremap.restype = ctypes.c_void_p
    libc.munmap.argtypes = extent
    return libc
