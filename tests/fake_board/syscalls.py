"""Puts the fake board under this process's system calls."""

import contextlib
import errno
import fcntl
import os
import re
import struct

from evrun import memfd
from tests.fake_board import dma_bufs
from tests.fake_board.driver import SUBMIT, Driver, failure

_ALLOC, _SYNC = 0xC0184800, 0x40086200
_HEAP, _REMOTEPROC = "/dev/dma_heap/linux,cma", "/sys/class/remoteproc"
_PROCESSORS = {"remoteproc0": "mla", "remoteproc1": "ev74"}

_real = {name: getattr(os, name) for name in ("open", "read", "write", "close", "listdir")}
_real |= {"ioctl": fcntl.ioctl, "fcntl": fcntl.fcntl}
_driver = None
_heaps, _states = set(), {}


def install():
    """Enough for a client, which meets only dma-bufs. Every other call passes through."""
    fcntl.ioctl, fcntl.fcntl = _ioctl, _fcntl
    os.open, os.read, os.write, os.close, os.listdir = _open, _read, _write, _close, _listdir


@contextlib.contextmanager
def plugged_in(board):
    """It stands in front of any board that is plugged in already."""
    global _driver
    install()
    behind, _driver = _driver, Driver(board)
    try:
        yield _driver
    finally:
        _driver.stop()
        _driver = behind


def _file_of(text):
    fd = memfd.create("text")
    os.pwrite(fd, text.encode(), 0)
    return fd


def _open(path, flags, *rest, **options):
    name = path if isinstance(path, str) else ""
    info = re.fullmatch(r"/proc/self/fdinfo/(\d+)", name)
    if info and (board := dma_bufs.board_of(int(info[1]))):
        return _file_of(f"pos:\t0\nexp_name:\t{board['exporter']}\n")
    if not (_driver and name.startswith(("/dev/cvu", _HEAP, _REMOTEPROC))):
        return _real["open"](path, flags, *rest, **options)
    if name.endswith(tuple(_driver.board["denied"])):
        raise failure(errno.EACCES)
    if name == "/dev/cvu":
        return _driver.open_lane(flags)
    if name == _HEAP:
        if not _driver.board["has_heap"]:
            raise failure(errno.ENOENT)
        _heaps.add(fd := _file_of(""))
        return fd
    *_, folder, attribute = name.split("/")
    state = "running" if _driver.ev74 else "offline"
    fd = _file_of(f"{_PROCESSORS[folder] if attribute == 'name' else state}\n")
    if flags & os.O_WRONLY:
        _states[fd] = _PROCESSORS[folder]
    return fd


def _listdir(path="."):
    if _driver and path == _REMOTEPROC:
        return list(_PROCESSORS)[: 1 + _driver.board["has_remoteproc"]]
    return _real["listdir"](path)


def _ioctl(fd, request, *rest):
    if request == _SYNC and dma_bufs.board_of(fd):
        return dma_bufs.sync(fd, *struct.unpack("<Q", rest[0]))
    if _driver and fd in _driver.lanes:
        if request != SUBMIT:
            raise failure(errno.ENOTTY)
        return _driver.lanes[fd].submit(rest[0])
    if request == _ALLOC and fd in _heaps:
        size, given, fd_flags, heap_flags = struct.unpack("<QIIQ", rest[0])
        if given or heap_flags or not size or fd_flags != os.O_RDWR | os.O_CLOEXEC:
            raise failure(errno.EINVAL)
        return struct.pack_into("<I", rest[0], 8, dma_bufs.allocate(_driver.board, size))
    return _real["ioctl"](fd, request, *rest)


def _fcntl(fd, command, *rest):
    if command == memfd.F_GET_SEALS and dma_bufs.board_of(fd):
        raise failure(errno.EINVAL)
    return _real["fcntl"](fd, command, *rest)


def _read(fd, size):
    if _driver and fd in _driver.lanes:
        return _driver.lanes[fd].read(_real["read"])
    return _real["read"](fd, size)


def _write(fd, data):
    if fd in _states:
        _driver.write_state(_states[fd], data)
        return len(data)
    return _real["write"](fd, data)


def _close(fd):
    _heaps.discard(fd)
    _states.pop(fd, None)
    if _driver and (lane := _driver.lanes.pop(fd, None)):
        lane.close()
    _real["close"](fd)
