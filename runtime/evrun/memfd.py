"""Linux's memfds. Pythons that are built to run on old systems, as conda's are, leave them out."""

import ctypes
import functools
import os

F_ADD_SEALS, F_GET_SEALS = 1033, 1034
F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE = 1, 2, 4, 8, 16

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2


def create(name: str) -> int:
    """An empty one that takes seals. The caller closes it."""
    return _checked(libc().memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def seal(fd: int, seals: int) -> None:
    _checked(libc().fcntl(fd, F_ADD_SEALS, seals))


@functools.cache
def libc() -> ctypes.CDLL:
    """Loaded on first use, so that the SDK imports on Windows."""
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
