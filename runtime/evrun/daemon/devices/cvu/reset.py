"""Resets the EV74, and keeps track of the jobs that it may still be running."""

import asyncio
from typing import Literal

import structlog

from evrun.daemon.devices.cvu.remoteproc import Remoteproc
from evrun.daemon.devices.device import FirmwareLost, OnDone, StopUnconfirmed

_log = structlog.get_logger()


class Resetter:
    """Without a `remoteproc`, every reset fails, and its job is left running."""

    def __init__(self, remoteproc: Remoteproc | None) -> None:
        self.count = 0
        self.is_allowed = remoteproc is not None
        self.is_shutting_down = False
        self._remoteproc = remoteproc
        self._needs_start = False
        self._unconfirmed: list[asyncio.Future[None]] = []
        self._latest: asyncio.Task[bool] | None = None

    def begin(self, reason: str, on_done: OnDone | None = None) -> asyncio.Task[bool]:
        """Ends a job that did not answer, if there is one. Says whether the EV74 is now booting."""
        self._latest = asyncio.create_task(self._reset(reason, on_done))
        return self._latest

    async def finish(self) -> None:
        """Half a reset would leave the EV74 stopped for everybody."""
        if self._latest:
            await self._latest

    async def start_if_stopped(self) -> bool:
        has_started = self._needs_start and await self._step("start")
        self._needs_start &= not has_started
        return has_started

    def note_answer(self) -> None:
        """The EV74 runs jobs one after another, so whatever was sent before that one is over."""
        self._needs_start = False
        self._confirm_stops()

    def left_running(self, reason: str) -> StopUnconfirmed:
        self._unconfirmed.append(stopped := asyncio.get_running_loop().create_future())
        hint = "" if self.is_allowed or self.is_shutting_down else " without --cvu-allow-reset"
        return StopUnconfirmed(f"{reason}, and it could not be stopped{hint}", stopped)

    async def _reset(self, reason: str, on_done: OnDone | None) -> bool:
        has_stopped = await self._step("stop")
        self.count += has_stopped
        if on_done:
            on_done(FirmwareLost(reason) if has_stopped else self.left_running(reason))
        if has_stopped:
            _log.warning("ev74 reset", cause=reason)
            self._confirm_stops()
            self._needs_start = True
        return await self.start_if_stopped()

    async def _step(self, name: Literal["stop", "start"]) -> bool:
        if not self._remoteproc:
            return False
        try:
            await asyncio.to_thread(getattr(self._remoteproc, name))
        except OSError as error:
            _log.error("ev74 reset failed", step=name, cause=error.strerror)
            return False
        return True

    def _confirm_stops(self) -> None:
        while self._unconfirmed:
            self._unconfirmed.pop().set_result(None)
