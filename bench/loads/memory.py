"""Measures the memory of a daemon and its children, from /proc."""

import contextlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.01
_SHARE_OF_A_CORE = 0.05  # for listing shared memory, which is slow when there are many buffers
_KIB = re.compile(rb"^(RssAnon|RssFile|VmPTE|VmHWM):\s+(\d+)", re.MULTILINE)
_SHARED_MAPPING = re.compile(
    rb"^(\w+)-(\w+) ...s \w+ \S+ (\d+) +/(?:memfd:|dev/zero|dev/shm/)", re.MULTILINE
)


class DaemonMemory:
    def __init__(self, pid: int) -> None:
        self.peak_bytes = 0
        self.shared_at_peak = 0
        self._pid = pid
        self._children = self._find_children()

    def private_bytes(self) -> int:
        """Anonymous and file pages that are resident, and page tables."""
        return sum(map(_private_bytes, map(_sizes, (self._pid, *self._children))))

    def shared_files(self) -> dict[int, int]:
        """The pages of each that is open, or the size of one that is only mapped, by its inode."""
        self._children, mapped, opened = self._find_children(), dict[int, int](), dict[int, int]()
        for pid in (self._pid, *self._children):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                for inode, size in _mapped_files(pid):
                    mapped[inode] = max(size, mapped.get(inode, 0))
                opened.update(_open_files(pid))
        return mapped | opened

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Keeps `peak_bytes` up to date."""
        stop = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(stop,))
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()

    def _watch(self, stop: threading.Event) -> None:
        """A listing takes time, so a file counts only if the next listing has it too.

        Those files were all held throughout the time between, when the private memory is read.
        """
        before, pause = self.shared_files(), 0.0
        while not stop.is_set():
            private, until = self.private_bytes(), time.monotonic() + pause
            while time.monotonic() < until and not stop.wait(_SAMPLE_SECONDS):
                private = max(private, self.private_bytes())
            started = time.thread_time()
            after = self.shared_files()
            pause = max(_SAMPLE_SECONDS, (time.thread_time() - started) / _SHARE_OF_A_CORE)
            shared = sum(min(size, before.get(inode, 0)) for inode, size in after.items())
            # The kernel's own mark has whatever came and went between two samples.
            marked = _sizes(self._pid).get(b"VmHWM", 0)
            if (total := max(private + shared, marked)) > self.peak_bytes:
                self.peak_bytes, self.shared_at_peak = total, shared
            before = after

    def _find_children(self) -> list[int]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return [child.pid for child in psutil.Process(self._pid).children(recursive=True)]
        return []


def _sizes(pid: int) -> dict[bytes, int]:
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {name: int(size) << 10 for name, size in _KIB.findall(status)}


def _private_bytes(sizes: dict[bytes, int]) -> int:
    return sum(sizes.get(name, 0) for name in (b"RssAnon", b"RssFile", b"VmPTE"))


def _mapped_files(pid: int) -> Iterator[tuple[int, int]]:
    for start, end, inode in _SHARED_MAPPING.findall(Path(f"/proc/{pid}/maps").read_bytes()):
        yield int(inode), int(end, 16) - int(start, 16)


def _open_files(pid: int) -> Iterator[tuple[int, int]]:
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(FileNotFoundError):
                file = descriptor.stat()
                if stat.S_ISREG(file.st_mode) and not file.st_nlink:  # as every memfd is
                    yield file.st_ino, file.st_blocks * 512
