"""Keeps the CPU's caches in step with a device that does not see them."""

import contextlib
import struct
from collections.abc import Iterator

from evrun.errors import DeviceFault

DMA_BUF_IOCTL_SYNC = 0x40086200
SYNC_READ, SYNC_WRITE, SYNC_END = 1, 2, 4


def begin_access(fd: int, writes: bool) -> None:
    """It covers the whole buffer, and may discard whatever the CPU has written and not ended. So
    accesses to one buffer must not overlap."""
    _sync(fd, SYNC_READ | SYNC_WRITE * writes)


def end_access(fd: int, writes: bool) -> None:
    _sync(fd, SYNC_READ | SYNC_WRITE * writes | SYNC_END)


@contextlib.contextmanager
def accessing(fd: int, writes: bool) -> Iterator[None]:
    begin_access(fd, writes)
    try:
        yield
    finally:
        end_access(fd, writes)


def _sync(fd: int, flags: int) -> None:
    import fcntl  # the SDK also runs where there is none

    while True:
        try:
            fcntl.ioctl(fd, DMA_BUF_IOCTL_SYNC, struct.pack("<Q", flags))
        except (InterruptedError, BlockingIOError):
            continue
        except OSError as error:
            raise DeviceFault(f"a dma-buf's caches could not be synced: {error.strerror}") from None
        return
