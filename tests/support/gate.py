"""Stands between a daemon and its real firmware, so that a test can finish one job at a time.

It relays on the test's event loop, so start the daemon from another thread.
"""

import asyncio
import contextlib
import ctypes
import os
import shlex
import signal
import socket
import sys

from evkernels.descriptor import CAPABILITIES_OPCODE, Header
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.process import firmware_path
from tests.support import gated_firmware
from tests.support.processes import permits_of
from tests.support.waiting import eventually

_LARGEST_MESSAGE = 8192
_SUBMIT_BYTES = ctypes.sizeof(wire.SoftSubmit)
_RELOCATION_BYTES = ctypes.sizeof(wire.SoftRelocation)


class Gate:
    """Controls the ev74 firmware of the daemon that has `env` in its environment."""

    def __init__(self, folder):
        self._loop = asyncio.get_running_loop()
        self._relays = []
        path, launcher = str(folder / "gate"), folder / "firmware"
        command = [sys.executable, "-I", "-S", gated_firmware.__file__, path, str(firmware_path())]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        launcher.chmod(0o700)
        self.env = {"EVRUN_FIRMWARE": str(launcher)}
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(path)
        self._listener.listen()
        self._loop.add_reader(self._listener, self._accept)

    @property
    def held(self):
        """The descriptors of the jobs whose turn has come, and that the firmware has not seen."""
        relay = self._ev74
        due = [message for message in relay.held if _kind(message) == wire.SUBMIT]
        if relay.held and not due and permits_of(relay.pid):
            due = relay.held[:1]
        return [_descriptor(message) for message in due]

    async def finish_job(self):
        await self.compute()
        self._ev74.deliver_completion()

    async def compute(self):
        """The firmware writes the job's outputs, and the daemon is not yet told."""
        await self._ev74.compute()

    async def kill_firmware(self, notice_fault):
        """Returns once the daemon has started another."""
        killed = self._ev74
        os.kill(killed.pid, signal.SIGKILL)
        notice_fault()
        await eventually(lambda: self._ev74 is not killed, "the firmware to restart")

    def close(self):
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for relay in self._relays:
            relay.close()

    @property
    def _ev74(self):
        # The a65's starts second, and nothing makes it restart.
        return self._relays[0 if len(self._relays) == 2 else -1]

    def _accept(self):
        with self._listener.accept()[0] as launcher:
            pid, fds, _, _ = socket.recv_fds(launcher, _LARGEST_MESSAGE, 2)
        self._relays.append(_Relay(int(pid), *(socket.socket(fileno=fd) for fd in fds)))


class _Relay:
    """One life of one firmware. When either side hangs up, so does it."""

    def __init__(self, pid, daemon, firmware):
        self.pid = pid
        self.held = []
        self._loop = asyncio.get_running_loop()
        self._daemon, self._firmware = daemon, firmware
        self._completion = None
        self._loop.add_reader(daemon, self._from_daemon)
        self._loop.add_reader(firmware, self._from_firmware)

    async def compute(self):
        self._completion = self._loop.create_future()
        self._firmware.send(self.held.pop(0))
        await self._completion

    def deliver_completion(self):
        completion, self._completion = self._completion, None
        self._daemon.send(completion.result())

    def close(self):
        for end in (self._daemon, self._firmware):
            if end.fileno() >= 0:
                self._loop.remove_reader(end)
                end.close()

    def _from_daemon(self):
        message, fds = self._receive(self._daemon)
        if _is_job(message):
            if _kind(message) == wire.SUBMIT:  # so any followers before it were taken back
                while self.held and _kind(self.held[0]) == wire.FOLLOW:
                    self._firmware.send(self.held.pop(0))
            self.held.append(message)
        elif message:
            # An unmap overtakes the held job, which then shows if it still needed that buffer.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._firmware, [message], fds)
        for fd in fds:
            os.close(fd)

    def _from_firmware(self):
        message, _ = self._receive(self._firmware)
        if message and self._completion:
            self._completion.set_result(message)
        elif message:
            self._daemon.send(message)

    def _receive(self, end):
        with contextlib.suppress(ConnectionError):
            message, fds, _, _ = socket.recv_fds(end, _LARGEST_MESSAGE, 1)
            if message:
                return message, fds
        self.close()
        return b"", []


def _kind(message):
    return wire.SoftSubmit.from_buffer_copy(message).kind


def _is_job(message):
    """Any submission but the query for capabilities."""
    if len(message) < _SUBMIT_BYTES or _kind(message) not in (wire.SUBMIT, wire.FOLLOW):
        return False
    return Header.from_buffer_copy(_descriptor(message)).opcode != CAPABILITIES_OPCODE


def _descriptor(message):
    relocations = wire.SoftSubmit.from_buffer_copy(message).relocations
    return message[_SUBMIT_BYTES + relocations * _RELOCATION_BYTES :]
