"""Fits the daemon's process to its host."""

import dataclasses
import resource

from evrun.daemon.memory.block import DESCRIPTORS_PER_BLOCK
from evrun.process_memory import M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, set_malloc_option
from evrun.wire.status import Limits

_OWN_DESCRIPTORS = 256  # with those of spare connections, scrapers and firmware processes
# Its three sockets, and a scratch and two workspaces, which `buffers` never refuses.
_DESCRIPTORS_PER_SESSION = 3 + 3 * DESCRIPTORS_PER_BLOCK


def fit_descriptor_limit(limits: Limits) -> Limits:
    """Raises the soft limit, which is usually 1024, and lowers the counts that still do not fit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    kept = _OWN_DESCRIPTORS + _DESCRIPTORS_PER_SESSION * limits.sessions + limits.execute_calls
    buffers = min(limits.buffers, (hard - min(kept, hard // 2)) // DESCRIPTORS_PER_BLOCK)
    session_buffers = min(limits.session_buffers, max(1, buffers // 2))
    return dataclasses.replace(limits, buffers=buffers, session_buffers=session_buffers)


def keep_freed_memory() -> None:
    """Stops glibc from giving each large message new pages, which cost more than the copy."""
    set_malloc_option(M_MMAP_THRESHOLD, 32 << 20)
    set_malloc_option(M_TRIM_THRESHOLD, 64 << 20)
    set_malloc_option(M_ARENA_MAX, 1)  # or each thread would keep that much, out of a trim's reach
