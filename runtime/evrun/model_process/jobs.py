"""Takes the daemon's jobs, maps their buffers, and has them run."""

import array
import ctypes
import mmap
import os
import select
import socket
import time
from collections.abc import Callable

from evrun.daemon.devices.soft import protocol as wire
from evrun.process_memory import return_freed_memory

_LARGEST_MESSAGE = 8192
_ONE_DESCRIPTOR = socket.CMSG_SPACE(array.array("i").itemsize)
_MOST_BOUND = 256  # submissions whose bindings are kept
_IDLE_SECONDS = 2
_MAP_FAILED = ctypes.c_void_p(-1).value

# Python's own mmap would keep a descriptor open for each buffer.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


Action = Callable[[], object]


class _NotMapped(Exception):
    pass


class Jobs:
    def __init__(
        self,
        daemon: socket.socket,
        actions_for: Callable[[bytearray], list[Action]],
        failure: Callable[[Exception], bytes],
    ) -> None:
        """`actions_for` gets a descriptor with its addresses, and `failure` makes a job's reply."""
        self._daemon, self._actions_for, self._failure = daemon, actions_for, failure
        self._mappings: dict[int, tuple[int, int]] = {}  # each buffer's address and size
        self._bound: dict[bytes, list[Action]] = {}  # by submission, the oldest first

    def serve(self) -> None:
        """Until the daemon closes the socket."""
        while True:
            if not select.select([self._daemon], [], [], _IDLE_SECONDS)[0]:
                return_freed_memory()
            message, ancillary, _, _ = self._daemon.recvmsg(_LARGEST_MESSAGE, _ONE_DESCRIPTOR)
            if not message:
                return
            kind, relocations, number = wire.SUBMISSION.unpack_from(message)
            if kind == wire.SUBMIT:
                began = time.perf_counter_ns()
                result, reply = self._run(message[wire.SUBMISSION.size :], relocations)
                elapsed = time.perf_counter_ns() - began
                self._daemon.send(wire.COMPLETION.pack(number, elapsed, result, 0) + reply)
            elif kind == wire.MAP and ancillary:
                self._map(
                    wire.SoftMap.from_buffer_copy(message), *array.array("i", ancillary[0][2])
                )
            elif kind == wire.UNMAP and (mapping := self._mappings.pop(number, None)):
                self._bound.clear()
                _libc.munmap(*mapping)

    def _map(self, order: wire.SoftMap, fd: int) -> None:
        """If it fails, the job that needs the buffer says so."""
        access = mmap.PROT_READ | (mmap.PROT_WRITE if order.writable else 0)
        address = _libc.mmap(None, order.size, access, mmap.MAP_SHARED, fd, 0)
        os.close(fd)
        if address != _MAP_FAILED:
            self._mappings[order.buffer] = address, order.size

    def _run(self, submission: bytes, relocations: int) -> tuple[int, bytes]:
        try:
            if not (actions := self._bound.get(submission)):
                if len(self._bound) >= _MOST_BOUND:
                    del self._bound[next(iter(self._bound))]
                actions = self._bound[submission] = self._bind(submission, relocations)
            for action in actions:
                action()
        except _NotMapped:
            return wire.NOT_MAPPED, b""
        except Exception as error:  # ONNX Runtime's have no common base
            return wire.RAN, self._failure(error)
        return wire.RAN, b""

    def _bind(self, submission: bytes, relocations: int) -> list[Action]:
        start = relocations * wire.RELOCATION.size
        descriptor = bytearray(submission[start:])
        for slot, offset, buffer in wire.RELOCATION.iter_unpack(submission[:start]):
            if buffer not in self._mappings:
                raise _NotMapped
            ctypes.c_uint64.from_buffer(descriptor, slot).value = self._mappings[buffer][0] + offset
        return self._actions_for(descriptor)
