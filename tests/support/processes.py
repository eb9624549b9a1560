import contextlib
import os

import psutil


def open_descriptors():
    """What this process has open, such as "socket:[1234]"."""
    targets = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(f"/proc/self/fd/{fd}"))
    return targets


def has_ended(process):
    """An orphan stays a zombie for as long as the machine's init leaves it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
