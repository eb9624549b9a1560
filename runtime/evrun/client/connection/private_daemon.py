"""Starts a daemon for this program alone. It imports little, so that the daemon starts early."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator

from evrun.errors import ClientClosed, InvalidRequest, Unavailable
from evrun.importing import interrupts_held

_START_SECONDS = 60
_EXIT_SECONDS = 20
_POLL_SECONDS = 0.002  # Popen's own wait would notice the exit up to 50 ms late


class PrivateDaemon:
    """It exits when our end of a socket pair closes, so it cannot outlive us, however we end."""

    def __init__(self, models: str | os.PathLike[str] | None, settings: dict[str, str]) -> None:
        if sys.platform != "linux":
            raise Unavailable("the daemon runs on Linux only; use evrun.connect() to reach one")
        if models is not None:
            settings = settings | {"EVRUN_MODELS": _checked_folder(models)}
        self.address = ""  # until it serves
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            # -P keeps the working folder off sys.path; a session of its own keeps Ctrl-C for us.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "evrun.daemon", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | settings,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            on_failure.pop_all()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Waits for its address, and stops it when the block ends."""
        import asyncio  # late: it takes longer than all else that comes before the start

        loop, line = asyncio.get_running_loop(), b""
        try:
            self._socket.setblocking(False)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_START_SECONDS):
                    while not line.endswith(b"\n"):
                        if not (received := await loop.sock_recv(self._socket, 4096)):
                            break
                        line += received
            said = line.decode(errors="replace").strip() or "it gave no reason"
            if not said.startswith("unix:"):
                raise Unavailable(f"the private daemon did not start: {said}")
            self.address = said
            yield
        finally:
            self._hang_up()
            try:
                reaping = loop.run_in_executor(None, self._reap)
            except RuntimeError:  # executors take no work once the main thread has ended
                self._reap()
            else:  # a cancel would take it off the executor's queue, and leave a zombie
                await asyncio.shield(reaping)

    def require_running(self) -> None:
        """After it has exited, any daemon that answers at its address is somebody else's."""
        if (status := self._process.poll()) is not None:
            raise ClientClosed(
                f"the private daemon has exited with status {status}; evrun.local() starts another"
            )

    def stop(self) -> None:
        """Blocks until it has gone. Calling it again does no harm."""
        self._hang_up()
        self._reap()

    def _hang_up(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
        if not self.address:
            self._process.terminate()  # while it imports, it does not watch the socket

    def _reap(self) -> None:
        kill_at = time.monotonic() + _EXIT_SECONDS
        while (status := self._process.poll()) is None:
            if time.monotonic() > kill_at:
                self._process.kill()
            time.sleep(_POLL_SECONDS)
        if status and self.address:  # it had no chance to tidy up
            import shutil

            shutil.rmtree(os.path.dirname(self.address.removeprefix("unix:")), ignore_errors=True)


def _checked_folder(models: object) -> str:
    path = os.fsdecode(models) if isinstance(models, str | os.PathLike) else ""
    if not os.path.isdir(folder := os.path.expanduser(path)):
        rule = "must be a folder that holds NAME.onnx or NAME/model.onnx"
        raise InvalidRequest("models", f"{rule}; got {path or models!r}")
    return os.path.abspath(folder)


@contextlib.contextmanager
def starting_daemon(
    models: str | os.PathLike[str] | None = None, settings: dict[str, str] | None = None
) -> Iterator[PrivateDaemon]:
    """Gives a daemon that has only just been started, and stops it if the block fails."""
    with contextlib.ExitStack() as on_failure:
        with interrupts_held():  # or there could be a child that we know nothing of
            daemon = PrivateDaemon(models, settings or {})
            on_failure.callback(daemon.stop)
        yield daemon
        on_failure.pop_all()
