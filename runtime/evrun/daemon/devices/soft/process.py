"""Starts the firmware's process, exchanges messages with it, and reaps it."""

import asyncio
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from evrun.backoff import Backoff
from evrun.errors import Unavailable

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


class FirmwareProcess:
    def __init__(
        self,
        command: Sequence[str],
        on_message: Callable[[bytes], None],
        on_lost: Callable[[], None],
    ) -> None:
        self._on_message = on_message
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            try:
                self._child = subprocess.Popen(command, stdin=theirs.fileno())
            except OSError:
                self._socket.close()
                raise
        self._socket.setblocking(False)
        self._unsent: deque[tuple[bytes, int | None]] = deque()
        self._loop.add_reader(self._socket, self._receive)
        self.connected = True
        self.death: asyncio.Future[str] = self._loop.create_future()  # says how it died

    def send(self, message: bytes, fd: int | None = None) -> None:
        """Never blocks. `fd` must stay open until the next reply."""
        if self.connected:
            self._unsent.append((message, fd))
            if len(self._unsent) == 1 and not self._flush():
                self._loop.add_writer(self._socket, self._resume)

    def kill(self) -> None:
        if not self.connected:
            return
        self.connected = False
        self._unsent.clear()
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._child.kill()
        self._socket.close()
        self._reap(Backoff(first=0.001, longest=0.1))
        self._on_lost()

    def _reap(self, polling: Backoff) -> None:
        # Polling needs no spare descriptor, and no thread that a stuck process would hold for ever.
        status = self._child.poll()
        if status is None:
            self._loop.call_later(polling.seconds(), self._reap, polling)
        else:
            cause = f"exit status {status}" if status >= 0 else str(signal.strsignal(-status))
            self.death.set_result(cause)

    def _flush(self) -> bool:
        while self._unsent:
            message, fd = self._unsent[0]
            try:
                if fd is None:
                    self._socket.send(message)
                else:
                    socket.send_fds(self._socket, [message], [fd])
            except BlockingIOError:
                return False
            except OSError:
                self.kill()
            else:
                self._unsent.popleft()
        return True

    def _resume(self) -> None:
        if self._flush() and self.connected:
            self._loop.remove_writer(self._socket)

    def _receive(self) -> None:
        """A small job can finish while the last one is answered, which saves a turn of the loop."""
        for _ in range(_REPLIES_PER_TURN):
            try:
                message = self._socket.recv(_MAX_REPLY)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not message:
                self.kill()
                return
            self._on_message(message)
