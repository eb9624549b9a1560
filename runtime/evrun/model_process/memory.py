"""Bounds the process's memory, and keeps what jobs free only for as long as more keep coming."""

import ctypes
import os
import resource

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER = -1

_libc = ctypes.CDLL(None)


def limit_memory(nbytes: int) -> None:
    """Jobs' buffers are shared mappings, which this limit leaves out."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = nbytes if hard == resource.RLIM_INFINITY else min(nbytes, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def keep_freed_memory() -> None:
    """With new pages for each of its large tensors, DETR takes 1.6 times as long."""
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _NEVER)
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def settled_bytes() -> int:
    """The memory that is the process's alone, once what loading has freed is returned."""
    return_freed_memory()
    return resident_bytes(os.getpid())


def resident_bytes(pid: int) -> int:
    with open(f"/proc/{pid}/statm") as pages:
        _, resident, shared, *_ = map(int, pages.read().split())
    return (resident - shared) * resource.getpagesize()
