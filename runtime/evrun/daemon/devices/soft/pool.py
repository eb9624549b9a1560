"""Keeps a device's processes: one always, and others while steps are paused."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import structlog

from evrun.backoff import Backoff
from evrun.daemon.devices.device import refusal_in
from evrun.daemon.devices.soft.process import CONFIRM_SECONDS, FirmwareProcess, spawn
from evrun.daemon.memory.block import Block
from evrun.errors import DeviceFault, Unavailable

_IDLE_SECONDS = 5  # an extra process ends after between one and two of these without a job
_RETRY_SECONDS = 1

_log = structlog.get_logger()


class ProcessPool:
    """The part of a `Device` that keeps it ready. A subclass adds the jobs.

    A process that is lost is replaced: at once, then ever more slowly until a job completes.
    """

    title = "the firmware"
    refusal_in = staticmethod(refusal_in)

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        """The options are Popen's."""
        self.processes: list[FirmwareProcess] = []  # the live ones, oldest first
        self.restarts = 0
        self.backoff: Backoff | None = None  # from a restart until a job completes
        self._spawn = partial(spawn, command, **options)
        # Starting a process blocks. It also dies with the thread that started it.
        self._parent = ThreadPoolExecutor(1, "firmware-parent")
        self._starting: asyncio.Task[OSError | None] | None = None
        self._unreplaced: deque[asyncio.Future[str]] = deque()  # the deaths of lost processes
        self._unreaped: set[asyncio.Future[str]] = set()  # the deaths that `stop` waits for
        self._next_spare_at = 0.0
        self._trimming: asyncio.TimerHandle | None = None
        self._stopped = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return self.idle() is not None

    async def ready(self) -> None:
        await self.wait_for_idle()

    def idle(self) -> FirmwareProcess | None:
        """The oldest, so that the others can end."""
        for process in self.processes:
            if not process.job:
                return process
        return None

    async def wait_for_idle(self) -> FirmwareProcess:
        """Starts a process if there is none, and raises if that fails."""
        while not self._stopped.is_set():
            if process := self.idle():
                return process
            if error := await asyncio.shield(self._start_soon()):
                raise DeviceFault(f"the firmware could not start: {error.strerror}")
        raise Unavailable("the daemon shut down before the job ran")

    def prepare_spare(self) -> None:
        if time.monotonic() >= self._next_spare_at:
            self._start_soon()

    def retire(self, process: FirmwareProcess) -> None:
        """Ends a process that has done nothing wrong."""
        if process in self.processes:
            self.processes.remove(process)
            process.kill()

    def unmap(self, block: Block) -> None:
        for process in tuple(self.processes):
            process.unmap(block)

    async def stop(self) -> None:
        self._stopped.set()
        if self._starting:
            await asyncio.wait([self._starting])
        if self._trimming:
            self._trimming.cancel()
        for process in tuple(self.processes):
            self.retire(process)
        if self._unreaped:
            await asyncio.wait(self._unreaped, timeout=CONFIRM_SECONDS)
        self._parent.shutdown()

    def _on_lost(self, process: FirmwareProcess) -> None:
        if process in self.processes:
            self.processes.remove(process)
            self._unreplaced.append(process.death)
        if self._unreplaced or not self.processes:
            self._start_soon()

    def _start_soon(self) -> asyncio.Task[OSError | None]:
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start_enough())
        return self._starting

    async def _start_enough(self) -> OSError | None:
        try:
            while not self._stopped.is_set():
                await (self._replace() if self._unreplaced else self._start())
                if not self._unreplaced:
                    break
        except OSError as error:
            _log.error("firmware could not start", cause=error.strerror)
            self._next_spare_at = time.monotonic() + _RETRY_SECONDS
            return error.with_traceback(None)
        return None

    async def _replace(self) -> None:
        delay = self.backoff.seconds() if self.backoff else 0
        self.backoff = self.backoff or Backoff(first=0.05, longest=2, jitter=0)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), delay)
            return
        if not self.idle():
            await self._start()
        self.restarts += 1
        self._unreplaced.popleft().add_done_callback(
            lambda death: _log.warning("firmware restarted", cause=death.result(), delay=delay)
        )

    async def _start(self) -> None:
        loop = asyncio.get_running_loop()
        started = await loop.run_in_executor(self._parent, self._spawn)
        self.processes.append(process := FirmwareProcess(*started, self._on_lost))
        self._unreaped.add(process.death)
        process.death.add_done_callback(self._unreaped.discard)
        if not self._trimming:
            self._trim()

    def _trim(self) -> None:
        for process in self.processes[1:]:
            if not (process.job or process.was_used):
                self.retire(process)
            process.was_used = False
        self._trimming = None
        if len(self.processes) > 1:
            self._trimming = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._trim)
