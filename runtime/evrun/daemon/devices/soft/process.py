"""Starts the firmware's process, exchanges messages with it, and reaps it."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from evrun.backoff import Backoff
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.mappings import Mappings
from evrun.daemon.memory.block import LARGE, Block
from evrun.errors import Unavailable

CONFIRM_SECONDS = 2  # for a killed process to die

_PROCESS_CPU_CLOCK = 2  # as clock_getcpuclockid encodes it
_MAX_REPLY = 4096
_REPLIES_PER_TURN = 8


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


def spawn(
    command: Sequence[str], **options: Any
) -> tuple[subprocess.Popen[bytes], socket.socket, int]:
    """Also gives its socket, and its followers' permits. It blocks until the program is loaded."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        permits = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        on_failure.callback(os.close, permits)
        child = subprocess.Popen(command, stdin=theirs.fileno(), stdout=permits, **options)
        on_failure.pop_all()
    return child, ours, permits


class HeldJob(Protocol):
    is_taken_back: bool

    def on_message(self, message: bytes) -> None: ...

    def on_lost(self) -> None: ...


class FirmwareProcess:
    def __init__(
        self,
        child: subprocess.Popen[bytes],
        connection: socket.socket,
        permits: int,
        on_lost: Callable[["FirmwareProcess"], None],
    ) -> None:
        self.job: HeldJob | None = None
        self.followers: deque[HeldJob] = deque()
        # A follower that was taken back may still be on its way, and would take another's permit.
        # It has gone once the firmware has answered a job that was sent after it.
        self.takes_followers = True
        self._is_flushing = False  # such a job has been sent
        self._permits = permits
        self._new_followers: list[bytes] = []
        self.was_used = True
        self.mappings = Mappings()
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

    def submit(self, message: bytes) -> None:
        """Sends the job that it has been given."""
        self._is_flushing = not self.takes_followers
        self.send(message)

    def add_follower(self, job: HeldJob, message: bytes) -> None:
        self.followers.append(job)
        self._new_followers.append(message)

    def send_followers(self) -> None:
        """Back to back, so that the firmware does not fall asleep between them."""
        messages, self._new_followers = self._new_followers, []
        os.eventfd_write(self._permits, len(messages))
        for message in messages:
            self.send(message)

    def take_back_followers(self) -> None:
        """The firmware takes permits for the first followers, so those left are the last ones'."""
        with contextlib.suppress(BlockingIOError):
            while self.followers:
                os.eventfd_read(self._permits)
                self.followers.pop().is_taken_back = True
                self.takes_followers = False

    def map(self, block: Block) -> None:
        if block not in self.mappings.blocks:
            self.mappings.add(block)
            message = wire.SoftMap(wire.MAP, block.size, block.id, block.writable)
            self.send(bytes(message), block.fd)

    def unmap(self, block: Block) -> None:
        if block in self.mappings.blocks:
            self.mappings.remove(block)
            message = wire.SoftUnmap(wire.UNMAP, block.size > LARGE, block.id)
            self.send(bytes(message), is_urgent=self._is_watched or bool(self.followers))

    def unmap_all_but(self, kept: Container[Block]) -> None:
        for block in list(self.mappings.blocks):
            if block not in kept:
                self.unmap(block)

    def watch(self) -> None:
        """Says that its job may be long, so that freed memory must not wait for the job's end."""
        self._is_watched = self.job is not None

    def release(self) -> None:
        """Says that its job has ended."""
        self.job = self.followers.popleft() if self.followers else None
        self._is_watched = False
        if self._is_flushing:
            self.takes_followers, self._is_flushing = True, False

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
        self.mappings = Mappings()
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._child.kill()
        self._socket.close()
        self.take_back_followers()
        os.close(self._permits)
        self._reap(Backoff(first=0.001, longest=0.1))
        jobs, self.job = [self.job, *self.followers], None
        self.followers.clear()
        for job in filter(None, jobs):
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
                self._interrupt()
        except BlockingIOError:
            self._interrupt()  # or a pause could wait behind followers until the job ends
            return False
        except OSError as error:
            # If it died, its last completions must first be read, to learn which job it died in.
            if not (self.followers and isinstance(error, ConnectionError)):
                self.kill()
        return True

    def _interrupt(self) -> None:
        """Has it read its socket, even in the middle of a job."""
        os.kill(self._child.pid, signal.SIGURG)  # it is not reaped while connected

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
            except ConnectionResetError:  # which comes before the messages that it had sent
                continue
            except OSError:
                message = b""
            if not (message and self.job):
                self.kill()
                return
            self.job.on_message(message)
            if not self.job:
                return
