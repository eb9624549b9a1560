"""What this process may use of its host: how much memory, and how many cores."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def memory_limit(proc: Path = Path("/proc/self")) -> int:
    """The lowest limit of this process's cgroups, or else the host's memory."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory", proc):
        # Past memory.high, the kernel stalls the process until it has given memory back.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits)


def core_limit(proc: Path = Path("/proc/self")) -> int:
    """The cores that this process may keep busy. More threads would only be throttled."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _cpu_quotas(proc))])


def has_cores_to_spare(proc: Path = Path("/proc/self")) -> bool:
    """Whether time on a core that would be idle is free. Under a quota, it is taken from jobs."""
    cores = len(os.sched_getaffinity(0))
    return cores > 1 and all(quota >= cores for quota in _cpu_quotas(proc))


def _cpu_quotas(proc: Path) -> Iterator[float]:
    """In cores."""
    for folder in _cgroups("cpu", proc):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in files for number in _numbers(folder / name)]:
            case [quota, period]:
                yield quota / period


def _cgroups(controller: str, proc: Path) -> Iterator[Path]:
    """The folders of our cgroup and of its ancestors, in version 2 and in version 1."""
    ours = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            ours["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(proc / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind in ours and (kind == "cgroup2" or controller in options.split(",")):
            for cgroup in (ours[kind], *ours[kind].parents):
                if cgroup.is_relative_to(root):  # a container may see only its own
                    yield Path(mount_point, cgroup.relative_to(root))


def _numbers(path: Path) -> list[int]:
    """Leaves out "max" and -1, which mean that there is no limit."""
    return [int(word) for line in _lines(path) for word in line.split() if word.isdigit()]


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:  # each version and each controller has its own files
        return []
