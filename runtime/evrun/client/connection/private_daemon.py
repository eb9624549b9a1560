"""Starts a daemon for this program alone."""

import asyncio
import contextlib
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from evrun.errors import ClientClosed, Unavailable

_START_SECONDS = 60
_EXIT_SECONDS = 20


class PrivateDaemon(NamedTuple):
    address: str
    process: "subprocess.Popen[bytes]"

    def require_running(self) -> None:
        """After it has exited, any daemon that answers at its address is somebody else's."""
        if (status := self.process.poll()) is not None:
            raise ClientClosed(
                f"the private daemon has exited with status {status}; evrun.local() starts another"
            )


@contextlib.asynccontextmanager
async def private_daemon() -> AsyncIterator[PrivateDaemon]:
    """The daemon exits when our end of a socket pair closes, so it cannot outlive us, however we
    end."""
    if sys.platform != "linux":
        raise Unavailable("the daemon runs on Linux only; use evrun.connect() to reach one")
    ours, theirs = socket.socketpair()
    with theirs:
        # -P keeps the working folder off sys.path; a session of its own keeps Ctrl-C for us.
        daemon = subprocess.Popen(  # noqa: ASYNC220 (it returns as soon as the child exists)
            [sys.executable, "-P", "-m", "evrun", "serve", "--owner-fd", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    address = ""
    try:
        line = await _first_line(ours)
        if not line.startswith("unix:"):
            raise Unavailable(f"the private daemon did not start: {line or 'it gave no reason'}")
        address = line
        yield PrivateDaemon(address, daemon)
    finally:
        with ours, contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
        # A cancel would take it off the executor's queue, and leave a zombie.
        reaping = asyncio.get_running_loop().run_in_executor(None, _reap, daemon, address)
        await asyncio.shield(reaping)


async def _first_line(daemon: socket.socket) -> str:
    daemon.setblocking(False)
    line = b""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            while not line.endswith(b"\n"):
                if not (received := await asyncio.get_running_loop().sock_recv(daemon, 4096)):
                    break
                line += received
    return line.decode(errors="replace").strip()


def _reap(daemon: "subprocess.Popen[bytes]", address: str) -> None:
    try:
        daemon.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        daemon.kill()
    if daemon.wait() and address:  # it had no chance to tidy up
        shutil.rmtree(Path(address.removeprefix("unix:")).parent, ignore_errors=True)
