"""What the client, the daemon and each of its children hold, once only the steady watch."""

import asyncio
import contextlib
import ctypes
import gc
import os
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import psutil

from bench.loads.memory import DaemonMemory
from bench.pipeline_soak.rig import ROLES, Rig

Footprint = dict[str, int]

# The steady frames keep the heaps and the children's staging in use, so these swing.
SWINGS = {
    "client bytes": 8 << 20,
    "daemon bytes": 12 << 20,
    "shared bytes": 12 << 20,
    "shared files": 8,
}

_SETTLING_SECONDS = 1.5  # gRPC closes dead connections, and the daemon trims its heap
_POOL_THREADS = 8


async def fill_thread_pool() -> None:
    """The loop's pool grows on demand, which would pass for a leak."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_POOL_THREADS))
    barrier = threading.Barrier(_POOL_THREADS)
    await asyncio.gather(*(asyncio.to_thread(barrier.wait) for _ in range(_POOL_THREADS)))


def _descriptors(process: psutil.Process) -> int:
    """Shared memory is pooled, so it is counted apart, with the pool left out."""
    count = 0
    for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
        with contextlib.suppress(FileNotFoundError):
            count += not os.readlink(entry).startswith("/memfd:")
    return count


async def footprint(rig: Rig, judged: Collection[str]) -> Footprint:
    await rig.until_only_the_steady_remain()
    await asyncio.sleep(_SETTLING_SECONDS)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the large results' room would pass for a leak
    status, daemon = await rig.client.status(), rig.daemon.process
    owners = {"client": [psutil.Process()], "daemon": [daemon]}
    for child in daemon.children():
        role = child.cmdline()[-1]
        owners.setdefault(role if role in ROLES else "firmware", []).append(child)
    figures = {}
    for name in judged:
        memory = [process.memory_info() for process in owners[name]]
        figures[f"{name} bytes"] = sum(each.rss - each.shared for each in memory)
        figures[f"{name} threads"] = sum(process.num_threads() for process in owners[name])
        figures[f"{name} descriptors"] = sum(map(_descriptors, owners[name]))
    if "daemon" in judged:
        files = DaemonMemory(daemon.pid).shared_files()
        figures["shared bytes"] = sum(files.values()) - status.pooled_bytes
        figures["shared files"] = len(files) - sum(pool.idle_blocks for pool in status.pools)
    return figures


def as_text(footprint: Footprint) -> str:
    figures: dict[str, list[str]] = {}
    for name, value in footprint.items():
        owner, what = name.split()
        figures.setdefault(owner, []).append(
            f"{value / 2**20:.1f}" if what == "bytes" else f"{value}"
        )
    return "  ".join(f"{owner} {'/'.join(each)}" for owner, each in figures.items())
