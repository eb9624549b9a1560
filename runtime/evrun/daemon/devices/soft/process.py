"""Starts the firmware's process, exchanges messages with it, and reaps it."""

import asyncio
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from importlib import metadata
from pathlib import Path
from typing import Protocol

from evrun.backoff import Backoff
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.memory.block import LARGE, Block
from evrun.errors import Unavailable

CONFIRM_SECONDS = 2  # for a killed process to die

_PROCESS_CPU_CLOCK = 2  # as clock_getcpuclockid encodes it
_MAX_REPLY = 4096
_REPLIES_PER_TURN = 4


def firmware_path() -> Path:
    # An editable install keeps the firmware in site-packages, away from this file.
    installed = metadata.distribution("evrun").locate_file("evrun/libexec/evrun-firmware")
    override = os.environ.get("EVRUN_FIRMWARE")
    path = Path(override or str(installed)).absolute()
    if path.is_file():
        return path
    if override:
        raise Unavailable(f"EVRUN_FIRMWARE: there is no file at {override}")
    raise Unavailable(
        "this installation has the SDK only; install evrun on Linux with a C compiler to run a "
        "daemon, or connect to one elsewhere"
    )


def spawn(command: Sequence[str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """It blocks until the program has been loaded."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        try:
            return subprocess.Popen(command, stdin=theirs.fileno()), ours
        except OSError:
            ours.close()
            raise


class HeldJob(Protocol):
    def on_message(self, message: bytes) -> None: ...

    def on_lost(self) -> None: ...


class FirmwareProcess:
    def __init__(
        self,
        child: subprocess.Popen[bytes],
        connection: socket.socket,
        on_lost: Callable[["FirmwareProcess"], None],
    ) -> None:
        self.job: HeldJob | None = None
        self.was_used = True
        self.mapped: set[Block] = set()
        self.mapped_bytes = 0
        self.connected = True
        self._child, self._socket, self._on_lost = child, connection, on_lost
        self._is_watched = False
        self._loop = asyncio.get_running_loop()
        self._socket.setblocking(False)
        self._unsent: deque[tuple[bytes, int | None, bool]] = deque()
        self._loop.add_reader(self._socket, self._receive)
        self.death: asyncio.Future[str] = self._loop.create_future()  # says how it died

    def send(self, message: bytes, fd: int | None = None, is_urgent: bool = False) -> None:
        """Never blocks. `fd` must stay open until the next reply. `is_urgent` interrupts a job."""
        if self._unsent:
            self._unsent.append((message, fd, is_urgent))
        elif self.connected and not self._try_sending(message, fd, is_urgent):
            self._unsent.append((message, fd, is_urgent))
            self._loop.add_writer(self._socket, self._resume)

    def map(self, block: Block) -> None:
        self.mapped.add(block)
        self.mapped_bytes += block.size
        self.send(bytes(wire.SoftMap(wire.MAP, block.size, block.id, block.writable)), block.fd)

    def unmap(self, block: Block) -> None:
        if block in self.mapped:
            self.mapped.remove(block)
            self.mapped_bytes -= block.size
            message = wire.SoftUnmap(wire.UNMAP, block.size > LARGE, block.id)
            self.send(bytes(message), is_urgent=self._is_watched)

    def unmap_all_but(self, kept: Container[Block]) -> None:
        for block in list(self.mapped):
            if block not in kept:
                self.unmap(block)

    def watch(self) -> None:
        """Says that its job may be long, so that freed memory must not wait for the job's end."""
        self._is_watched = self.job is not None

    def release(self) -> None:
        self.job, self._is_watched = None, False

    def cpu_seconds(self) -> float:
        """Of all its threads. Zero once it has gone."""
        try:
            return time.clock_gettime(~self._child.pid << 3 | _PROCESS_CPU_CLOCK)
        except OSError:
            return 0

    def kill(self) -> None:
        if not self.connected:
            return
        self.connected = False
        self._unsent.clear()
        self.mapped.clear()
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._child.kill()
        self._socket.close()
        self._reap(Backoff(first=0.001, longest=0.1))
        job, self.job = self.job, None
        if job:
            job.on_lost()
        self._on_lost(self)

    def _reap(self, polling: Backoff) -> None:
        # Polling needs no spare descriptor, and no thread that a stuck process would hold for ever.
        status = self._child.poll()
        if status is None:
            self._loop.call_later(polling.seconds(), self._reap, polling)
        else:
            cause = f"exit status {status}" if status >= 0 else str(signal.strsignal(-status))
            self.death.set_result(cause)

    def _try_sending(self, message: bytes, fd: int | None, is_urgent: bool) -> bool:
        """False if the socket is full."""
        try:
            if fd is None:
                self._socket.send(message)
            else:
                socket.send_fds(self._socket, [message], [fd])
            if is_urgent:
                os.kill(self._child.pid, signal.SIGURG)  # it is not reaped while connected
        except BlockingIOError:
            return False
        except OSError:
            self.kill()
        return True

    def _resume(self) -> None:
        while self._try_sending(*self._unsent[0]) and self.connected:
            self._unsent.popleft()
            if not self._unsent:
                self._loop.remove_writer(self._socket)
                return

    def _receive(self) -> None:
        """A small job can finish while the last one is answered, which saves a turn of the loop."""
        for _ in range(_REPLIES_PER_TURN):
            try:
                message = self._socket.recv(_MAX_REPLY)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not (message and self.job):
                self.kill()
                return
            self.job.on_message(message)
            if not self.job:
                return
