"""Bounds the process's memory, and keeps what jobs free only for as long as more keep coming."""

import resource

from evrun.process_memory import (
    M_ARENA_MAX,
    M_MMAP_MAX,
    M_TRIM_THRESHOLD,
    private_bytes,
    return_freed_memory,
    set_malloc_option,
)

_NEVER = -1


def limit_memory(nbytes: int) -> None:
    """Jobs' buffers are shared mappings, which this limit leaves out."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = nbytes if hard == resource.RLIM_INFINITY else min(nbytes, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def keep_freed_memory() -> None:
    """With new pages for each of its large tensors, DETR takes 1.6 times as long."""
    set_malloc_option(M_MMAP_MAX, 0)
    set_malloc_option(M_TRIM_THRESHOLD, _NEVER)
    set_malloc_option(M_ARENA_MAX, 1)


def settled_bytes() -> int:
    """The memory that is the process's alone, once what loading has freed is returned."""
    return_freed_memory()
    return private_bytes()
