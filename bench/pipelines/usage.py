"""What processes use, as the kernel counts it."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

_RESIDENT_KIB = re.compile(r"^Rss(?:Anon|Shmem):\s+(\d+)", re.MULTILINE)


def family(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def cpu_seconds(pids: Iterable[int]) -> float:
    """From each one's clock_getcpuclockid(3), since /proc rounds to ticks of 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def resident_bytes(pids: Iterable[int]) -> int:
    """Without the pages of files, such as libraries, which would hide a leak among them."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(kib) << 10 for status in statuses for kib in _RESIDENT_KIB.findall(status))
