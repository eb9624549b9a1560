"""dma-bufs behind a cache that the device does not see.

The descriptor is a memfd, which is the CPU's view. A file in the board's folder holds the device's
view, and then a copy of what the CPU last fetched. Starting a bracket fetches every line, and
ending it writes back those that changed. Outside any bracket, the CPU's view is poison.
"""

import contextlib
import errno
import fcntl
import mmap
import os

import numpy as np

from evrun import memfd
from tests.fake_board.board import Board

POISON = 0xDD
LINE = 64
_STALE = 0x5A
_POISON_WORD = np.uint64(int.from_bytes(bytes([POISON]) * 8))  # words compare faster than bytes
_WRITE, _END = 2, 4
_PREFIX = "/memfd:dma-buf:"


def board_of(fd):
    """None unless it is one of these."""
    try:
        name = os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return None
    is_ours = name.startswith(_PREFIX)
    return Board(name.removeprefix(_PREFIX).removesuffix(" (deleted)")) if is_ours else None


def device_view(fd):
    return board_of(fd).folder / "memory" / str(os.fstat(fd).st_ino)


def allocate(board, size):
    size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    if board["cma_bytes"] is not None and sum(_live(board).values()) + size > board["cma_bytes"]:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    fd = memfd.create(f"dma-buf:{board.folder}")
    os.pwrite(fd, bytes([POISON]) * size, 0)
    with device_view(fd).open("wb") as file:
        file.write(bytes([_STALE]) * size)  # the kernel's zeros never left the cache
        file.truncate(2 * size + LINE)
    return fd


def sweep(board):
    """Deletes the device's view of whatever this process no longer has."""
    live = _live(board)
    for path in (board.folder / "memory").iterdir():
        if int(path.name) not in live:
            path.unlink()


def sync(fd, flags):
    if flags & ~7 or not flags & 3:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    with _views(fd) as (cpu, device, fetched, brackets):
        if not flags & _END:
            _require_untouched(fd, cpu, brackets)
            cpu[:] = fetched[:] = device  # like an invalidate, it loses another bracket's writes
            brackets += 1
            return
        dirty = np.flatnonzero((cpu != fetched).view(np.uint64))  # a line's eight answers as one
        if not brackets[0] or (brackets[0] == 1 and dirty.size and not flags & _WRITE):
            board_of(fd).note("violation", what="a bracket ended that was not open for this")
        device[dirty] = fetched[dirty] = cpu[dirty]
        brackets -= 1
        if not brackets[0]:
            cpu[:] = _POISON_WORD


def check(fd):
    with _views(fd) as (cpu, _, _, brackets):
        _require_untouched(fd, cpu, brackets)


def _require_untouched(fd, cpu, brackets):
    if not brackets[0] and (cpu != _POISON_WORD).any():
        board_of(fd).note("violation", what="the CPU wrote outside a bracket")


@contextlib.contextmanager
def _views(fd):
    with device_view(fd).open("r+b") as file, open(f"/proc/self/fd/{fd}", "r+b") as own:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            cpu, rest = _lines(own), _lines(file)
            yield cpu, rest[: len(cpu)], rest[len(cpu) : -1], rest[-1, :1].view(np.int64)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # the mapping has a copy of the descriptor


def _lines(file):
    memory = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    return np.frombuffer(memory, np.uint64).reshape(-1, LINE // 8)


def _live(board):
    sizes = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if (owner := board_of(fd)) and owner.folder == board.folder:
                status = os.fstat(fd)
                sizes[status.st_ino] = status.st_size
    return sizes
