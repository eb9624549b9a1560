import contextlib
import os
import re
import resource
import socket
import sys
from pathlib import Path

import psutil

from tests.support import forks


def open_descriptors():
    """What this process has open, such as "socket:[1234]"."""
    targets = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.add(os.readlink(f"/proc/self/fd/{fd}"))
    return targets


def process_ids():
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def new_children(earlier_ids):
    """Those that this process has started or had forked since, and has not waited for."""
    children = forks.unreaped() - earlier_ids
    for pid in process_ids() - earlier_ids:  # psutil's `children` reads a file of every process
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if psutil.Process(pid).ppid() == os.getpid():
                children.add(pid)
    return children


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
    ours, theirs = socket.socketpair()
    with ours, ours.makefile() as output:
        with theirs:
            root = Path(__file__).parents[2]
            program = forks.Process(command, stdin=theirs, stdout=theirs, cwd=root)
        try:
            assert output.readline()
            yield program
        finally:
            program.kill()
            program.wait()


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


def permits_of(pid):
    """How many followers a firmware has been sent, that neither it nor its daemon has taken."""
    about = Path(f"/proc/{pid}/fdinfo/1").read_text()
    return int(re.search(r"eventfd-count: *(\w+)", about)[1], 16)
