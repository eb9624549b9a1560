"""Contiguous memory that the EV74 can reach."""

import contextlib
import errno
import fcntl
import os
import struct

from evrun.daemon.memory.block import Block
from evrun.daemon.memory.bulk import Pieces
from evrun.dma_buf import accessing
from evrun.errors import DeviceFault, Unavailable

CMA_HEAPS = ("linux,cma", "default_cma_region")  # one heap, by its older and its newer name
MLA_EXPORTERS = ("simaai,dms", "simaai,mla", "mla")  # the MLA's two heaps, and its driver
DMA_HEAP_IOCTL_ALLOC = 0xC0184800
ALLOCATION = struct.Struct("<QIIQ")  # length, the new descriptor, its flags, the heap's flags

_EXHAUSTED = (
    "the CMA heap is exhausted; stop another of its users, lower memory_bytes, or boot with a "
    "larger cma="
)


class DmaHeap:
    def __init__(self) -> None:
        paths = [f"/dev/dma_heap/{name}" for name in CMA_HEAPS]
        path = next(filter(os.path.exists, paths), paths[0])
        try:
            self._fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
        except OSError as error:
            hint = "the kernel needs CONFIG_DMABUF_HEAPS_CMA, and a CMA region"
            raise Unavailable(why_unopened(path, error, hint)) from None

    def new_block(self, size: int) -> Block:
        """It has no memory until `commit`, which may have to wait while the kernel makes room."""
        return _HeapBlock(size, self)

    def allocate(self, size: int) -> int:
        request = bytearray(ALLOCATION.pack(size, 0, os.O_RDWR | os.O_CLOEXEC, 0))
        while True:
            try:
                fcntl.ioctl(self._fd, DMA_HEAP_IOCTL_ALLOC, request)
            except InterruptedError:
                continue
            except OSError as error:
                if error.errno == errno.ENOMEM:
                    raise OSError(errno.ENOMEM, _EXHAUSTED) from None
                raise
            fd: int = ALLOCATION.unpack(request)[1]
            return fd

    def close(self) -> None:
        os.close(self._fd)


class _HeapBlock(Block):
    needs_sync = True

    def __init__(self, size: int, heap: DmaHeap) -> None:
        self._heap = heap
        super().__init__(size)

    def committing(self) -> Pieces[None]:
        self._map(self._heap.allocate(self.size))
        # The kernel's own zeros may be only in the cache, which a sync can discard.
        yield from self.clearing()

    def clearing(self) -> Pieces[None]:
        with accessing(self.fd, writes=True):
            yield from super().clearing()

    def _create(self) -> None:
        pass

    def _giving_up_pages(self) -> Pieces[None]:
        """A dma-buf has no holes to punch, so a client that keeps its mapping keeps the pages."""
        if self._is_exposed:
            with contextlib.suppress(DeviceFault):
                yield from self.clearing()


def why_unopened(path: str, error: OSError, if_missing: str) -> str:
    if isinstance(error, FileNotFoundError):
        return f"{path} does not exist: {if_missing}"
    if isinstance(error, PermissionError):
        return (
            f"this user may not open {path}: install the udev rule in deploy/, and join the group "
            "that it names"
        )
    return f"{path} cannot be opened: {error.strerror}"
