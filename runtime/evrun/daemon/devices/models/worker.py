"""The daemon's end of one model's process."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from evkernels.plan import ModelKey
from evrun.backoff import Backoff
from evrun.daemon.devices.device import Withdrawn
from evrun.daemon.devices.models.protocol import failure_in
from evrun.daemon.devices.soft.process import FirmwareProcess, spawn
from evrun.daemon.memory.block import Block

Spawned = tuple[subprocess.Popen[bytes], socket.socket, int]

# Only what finds Python and its packages. Any other variable may hold a secret.
_INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "PYTHONUTF8"),
)


class Program(NamedTuple):
    """What loads and runs one model."""

    device: str
    library: str  # what it uses, for messages
    arguments: Sequence[object]  # its module, and all that comes before the model's own
    descriptors: Sequence[int] = ()
    passed_on: re.Pattern[str] | None = None  # more variables that it needs

    def spawn(self, report_fd: int, file: Path, name: str) -> Spawned:
        arguments = map(str, (*self.arguments, report_fd, file, name))
        more = filter(self.passed_on.fullmatch, os.environ) if self.passed_on else ()
        # -P keeps the working folder off sys.path. A session of its own keeps Ctrl-C from it.
        return spawn(
            [sys.executable, "-P", "-m", *arguments],
            env={key: os.environ[key] for key in (*_INHERITED, *more) if key in os.environ},
            pass_fds=[report_fd, *self.descriptors],
            start_new_session=True,
        )


class Worker:
    """To a `SoftJob` it is a pool of one process, which is never replaced."""

    title = "the model's process"
    refusal_in = staticmethod(failure_in)

    def __init__(
        self,
        spawned: Spawned,
        unmap: Callable[[Block], None],
        on_lost: Callable[["Worker"], None],
    ) -> None:
        self.process = FirmwareProcess(*spawned, lambda _: on_lost(self))
        self.processes = [self.process]
        self.unmap = unmap
        self.backoff: Backoff | None = None
        self.key: ModelKey | None = None  # once it has loaded its model
        self.used_at = time.monotonic()
        self.expiry: asyncio.TimerHandle | None = None  # if it is kept only while jobs come
        self.is_fresh = True  # the job that it was loaded for may have yet to start
        self.is_retired = False  # it is ended on purpose, as soon as it has no job

    def idle(self) -> FirmwareProcess | None:
        return self.process if self.process.connected else None

    async def wait_for_idle(self) -> FirmwareProcess:
        raise Withdrawn("the model must be loaded again")  # it died before it saw the job

    def retire(self, process: FirmwareProcess) -> None:
        self.is_retired = True
        process.kill()

    async def has_loaded(self) -> bool:
        """False if it dies first."""
        self.process.job = loading = _Loading()
        try:
            return await loading.outcome
        finally:
            self.process.job = None


class _Loading:
    """It stands where a job would, to get the process's first message."""

    is_taken_back = False

    def __init__(self) -> None:
        self.outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def on_message(self, message: bytes) -> None:
        if not self.outcome.done():
            self.outcome.set_result(True)

    def on_lost(self) -> None:
        if not self.outcome.done():
            self.outcome.set_result(False)
