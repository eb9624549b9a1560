"""Relays between a real daemon and its real firmware, and lets a test spoil the jobs."""

import contextlib
import mmap
import os
import select
import shlex
import socket
import sys
import threading

from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.process import firmware_path
from tests.support import gated_firmware

_LARGEST_MESSAGE = 8192


class Crash(Exception):
    """Raise it from `spoil`, and the daemon loses its firmware."""


class Port:
    """A job's memory, indexed from the start of its span."""

    def __init__(self, memory, start):
        self._memory, self._start, self._before = memory, start, memory[:]

    def flip(self, offset):
        self._memory[self._start + offset] ^= 1

    def fill(self, offset, value):
        self._memory[self._start + offset] = value

    def undo(self, offset):
        self.fill(offset, self._before[self._start + offset])


class Saboteur:
    """For the daemon that has `env`. `spoil(number, ports)` runs before each completion."""

    def __init__(self, folder):
        path, launcher = str(folder / "gate"), folder / "firmware"
        command = [sys.executable, "-I", "-S", gated_firmware.__file__, path, str(firmware_path())]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        launcher.chmod(0o700)
        self.env = {"EVRUN_FIRMWARE": str(launcher)}
        self.arm(lambda *_: None)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(path)
        self._listener.listen()
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def arm(self, spoil):
        """Jobs are numbered from 1 again."""
        self._spoil, self.jobs = spoil, 0

    def close(self):
        """The daemon must have gone."""
        self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as launcher:
                    _, fds, _, _ = socket.recv_fds(launcher, _LARGEST_MESSAGE, 2)
                self._threads.append(threading.Thread(target=self._relay, args=fds, daemon=True))
                self._threads[-1].start()

    def _relay(self, daemon_fd, firmware_fd):
        buffers, ports = {}, []
        with (
            socket.socket(fileno=daemon_fd) as daemon,
            socket.socket(fileno=firmware_fd) as firmware,
            contextlib.suppress(Crash, ConnectionError),
        ):
            while True:
                (source, *_), _, _ = select.select([daemon, firmware], [], [])
                message, fds, _, _ = socket.recv_fds(source, _LARGEST_MESSAGE, 1)
                if not message:
                    return
                if source is daemon:
                    ports = _follow(message, fds, buffers) or ports
                elif ports:
                    self.jobs += 1
                    self._spoil(self.jobs, ports)
                    ports = []
                socket.send_fds(firmware if source is daemon else daemon, [message], fds)
                for fd in fds:
                    os.close(fd)


def _follow(message, fds, buffers):
    """Maps what the firmware maps, and gives a job's ports in its descriptor's order."""
    kind = int.from_bytes(message[:4], "little")
    if kind == wire.MAP:
        mapped = wire.SoftMap.from_buffer_copy(message)
        buffers[mapped.buffer] = mmap.mmap(fds[0], mapped.size)
    elif kind == wire.UNMAP:
        buffers.pop(wire.SoftUnmap.from_buffer_copy(message).buffer, None)
    else:
        count = wire.SoftSubmit.from_buffer_copy(message).relocations
        table = message[wire.SUBMISSION.size :][: count * wire.RELOCATION.size]
        relocations = sorted(wire.RELOCATION.iter_unpack(table))
        return [Port(buffers[buffer], offset) for _, offset, buffer in relocations]
    return []
