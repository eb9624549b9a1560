"""The kernel's /dev/cvu, and the EV74's remoteproc."""

import ctypes
import errno
import itertools
import os
import socket
import struct
import threading
import time

from tests.fake_board import dma_bufs
from tests.fake_board.ev74 import Ev74, bus_addresses

SUBMIT = 0xC0285601
_MOST_RELOCATIONS = _MOST_IMPORTS = 64
_MOST_IMPORTED_BYTES = 256 << 20
_BOOT_SECONDS = 0.05


def failure(code):
    return OSError(code, os.strerror(code))


class Job:
    """The kernel keeps its buffers until a reply, however late, or a stop."""

    def __init__(self, lane, graph_id, request, descriptor, buffers):
        self.lane, self.graph_id, self.request = lane, graph_id, request
        self.descriptor, *self.buffers = map(os.dup, (descriptor, *buffers))

    def reply(self, failed):
        self.release()
        self.lane.complete(struct.pack("<QIi", self.request, failed, -errno.EIO * failed))

    def release(self):
        for fd in (self.descriptor, *self.buffers):
            os.close(fd)


class Lane:
    def __init__(self, driver, flags):
        if not flags & os.O_NONBLOCK:
            driver.board.note("violation", what="a lane that blocks can hang for ever")
        self._driver, self._number = driver, next(driver.lane_numbers)
        self._lock = threading.Lock()
        self._kernels_end, users_end = socket.socketpair()  # so that it can be polled
        self.fd = users_end.detach()
        self._imports = {}
        self._due = None  # while a job is out
        self._completion = None
        self.is_poisoned = self._is_closed = False

    def submit(self, argument):
        graph_id, descriptor, count, flags, pointer, request, _, zero = struct.unpack(
            "<IiIIQQII", argument
        )
        if flags != 1 or zero or count > _MOST_RELOCATIONS:
            raise failure(errno.EINVAL)
        relocations = list(struct.iter_unpack("<IiQ", ctypes.string_at(pointer, 16 * count)))
        buffers = [fd for _, fd, _ in relocations]
        with self._lock:
            if self._has_timed_out():
                raise failure(errno.ENOTRECOVERABLE)
            if self._due or self._completion:
                raise failure(errno.EBUSY)
            for fd in (descriptor, *buffers):
                self._import(fd)
            self._patch(descriptor, relocations, bus_addresses(buffers))
            self._due = time.monotonic() + self._driver.board["timeout"]
        with dma_bufs.device_view(descriptor).open("rb") as file:
            (opcode,) = struct.unpack("<4xH", file.read(6))
        self._driver.board.note("job", graph_id=graph_id, opcode=opcode, lane=self._number)
        self._driver.ev74.jobs.put(Job(self, graph_id, request, descriptor, buffers))

    def read(self, real_read):
        with self._lock:
            if self._completion and not self.is_poisoned:
                real_read(self.fd, 1)
                completion, self._completion = self._completion, None
                return completion
            raise failure(errno.EAGAIN if self._due or self.is_poisoned else errno.ENODATA)

    def complete(self, completion):
        with self._lock:
            if self._has_timed_out() or self._is_closed:
                self._driver.board.note("late reply")
                return
            self._due, self._completion = None, completion
            self._kernels_end.send(b"!")

    def close(self):
        with self._lock:
            self._is_closed = True
            self._kernels_end.close()
            while self._imports:
                os.close(self._imports.popitem()[1])

    def _has_timed_out(self):
        self.is_poisoned |= bool(self._due and time.monotonic() > self._due)
        return self.is_poisoned

    def _import(self, fd):
        if not dma_bufs.board_of(fd):
            raise failure(errno.EINVAL)
        dma_bufs.check(fd)
        inode, imports = os.fstat(fd).st_ino, self._imports
        imports[inode] = imports.pop(inode, None) or os.dup(fd)
        while len(imports) > _MOST_IMPORTS or (
            sum(os.fstat(held).st_size for held in imports.values()) > _MOST_IMPORTED_BYTES
        ):
            os.close(imports.pop(next(iter(imports))))

    def _patch(self, descriptor, relocations, addresses):
        with dma_bufs.device_view(descriptor).open("r+b") as file:
            for slot, fd, offset in relocations:
                status = os.fstat(fd)
                if offset >= status.st_size or slot + 8 > os.fstat(descriptor).st_size:
                    raise failure(errno.EINVAL)
                file.seek(slot)
                file.write(struct.pack("<Q", addresses[status.st_ino] + offset))


class Driver:
    def __init__(self, board):
        self.board = board
        self.lanes, self.lane_numbers = {}, itertools.count()
        self.ev74 = Ev74(board)
        self._boots_at = 0

    @property
    def has_node(self):
        return bool(self.ev74 and self.board["has_cvu"] and time.monotonic() >= self._boots_at)

    def open_lane(self, flags):
        if not self.has_node:
            raise failure(errno.ENOENT)
        lane = Lane(self, flags)
        self.lanes[lane.fd] = lane
        return lane.fd

    def write_state(self, name, word):
        self.board.note("remoteproc", name=name, word=word.decode())
        if name != "ev74" or word != (b"stop" if self.ev74 else b"start"):
            raise failure(errno.EINVAL)
        if word == b"start":
            self.ev74, self._boots_at = Ev74(self.board), time.monotonic() + _BOOT_SECONDS
        elif self.board["stop_works"]:
            self.stop()
        else:
            raise failure(errno.EBUSY)

    def stop(self):
        ev74, self.ev74 = self.ev74, None
        for lane in list(self.lanes.values()):
            lane.is_poisoned = True
        if ev74:
            ev74.stop()
