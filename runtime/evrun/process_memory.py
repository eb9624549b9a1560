"""Tunes malloc, and measures memory, in evrun's own processes. The SDK leaves its program's alone.

Only glibc has `mallopt` and `malloc_trim`. Elsewhere, the functions that call them do nothing.
"""

import ctypes
import mmap

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8

_libc = ctypes.CDLL(None)


def set_malloc_option(option: int, value: int) -> None:
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(option, value)


def return_freed_memory() -> None:
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def private_bytes(pid: int | None = None) -> int:
    """What is resident and not shared, in this process by default."""
    with open(f"/proc/{pid or 'self'}/statm") as pages:
        _, resident, shared, *_ = map(int, pages.read().split())
    return (resident - shared) * mmap.PAGESIZE
