"""Decides whether a client's file descriptor is memory that the daemon can rely on."""

import ctypes
import fcntl
import functools
import mmap
import os
import re
from typing import NamedTuple

from evrun import memfd
from evrun.daemon.memory.block import Block, libc
from evrun.daemon.memory.bulk import CLOSED_PIECE_BYTES, Pieces, slices
from evrun.errors import InvalidRequest

Inode = tuple[int, int]


class ImportedMemory(NamedTuple):
    fd: int
    inode: Inode
    size: int
    writable: bool
    exporter: str | None  # a dma-buf's

    @property
    def is_memfd(self) -> bool:
        return self.exporter is None


class ImportedBlock(Block):
    """Memory that a client gave us. Its descriptor stays the caller's."""

    is_imported = True

    def __init__(self, imported: ImportedMemory) -> None:
        self.writable, self.needs_sync = imported.writable, not imported.is_memfd
        super().__init__(imported.size)
        self._map(os.dup(imported.fd))

    def _create(self) -> None:
        pass

    def _giving_up_pages(self) -> Pieces[None]:
        """Only our mapping of them, as they are the client's."""
        for offset, size in slices(self.size, CLOSED_PIECE_BYTES):
            address = ctypes.c_void_p(self._bytes.ctypes.data + offset)
            libc.madvise(address, ctypes.c_size_t(size), mmap.MADV_DONTNEED)
            yield


def inode_of(fd: int) -> Inode:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def inspect(fd: int) -> ImportedMemory:
    """Until its kind is known, it asks only what no file system could make it wait for."""
    try:
        seals: int | None = fcntl.fcntl(fd, memfd.F_GET_SEALS)
    except OSError:
        seals = None
    exporter = _exporter_of(fd) if seals is None else None
    if seals is None and exporter is None:
        raise InvalidRequest("fd", "must be a memfd or a dma-buf, got another kind of file")
    status = os.fstat(fd)
    if seals is not None:
        if status.st_dev != _memfd_device():
            raise InvalidRequest("fd", "must be a memfd of ordinary pages, got another kind")
        if not seals & memfd.F_SEAL_SHRINK:
            raise InvalidRequest(
                "fd", f"a memfd must be sealed with F_SEAL_SHRINK, got the seals {seals:#x}"
            )
    mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
    if mode == os.O_WRONLY:
        raise InvalidRequest("fd", "must be open for reading, got a write-only descriptor")
    if not status.st_size:
        raise InvalidRequest("fd", "must hold at least one byte, got an empty file")
    write_sealed = (seals or 0) & (memfd.F_SEAL_WRITE | memfd.F_SEAL_FUTURE_WRITE)
    writable = mode == os.O_RDWR and not write_sealed
    return ImportedMemory(fd, (status.st_dev, status.st_ino), status.st_size, writable, exporter)


def _exporter_of(fd: int) -> str | None:
    with open(os.open(f"/proc/self/fdinfo/{fd}", os.O_RDONLY), "rb") as info:
        found = re.search(rb"^exp_name:\s*(.*)", info.read(), re.MULTILINE)
    return found[1].decode(errors="replace") if found else None


@functools.cache
def _memfd_device() -> int:
    """Huge pages are on another one, and a hole in them is a SIGBUS once they run out."""
    with open(memfd.create("evrun"), "rb") as ordinary:
        return inode_of(ordinary.fileno())[0]
