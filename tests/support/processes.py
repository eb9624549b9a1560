import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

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


@contextlib.contextmanager
def full_descriptor_table(pid=0):
    """The process can open nothing more until the block ends."""
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def other_program(code, *arguments):
    """Runs until it has printed a line, and is killed when the block ends."""
    command = [sys.executable, "-c", code, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as program:
        try:
            assert program.stdout.readline()
            yield program
        finally:
            program.kill()


def memfds_of(pid):
    """The inodes of those that it has open or mapped."""
    inodes = {
        line.split()[4]
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
        if "memfd:" in line
    }
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:" in os.readlink(link):
                inodes.add(str(link.stat().st_ino))
    return inodes
