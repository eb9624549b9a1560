"""Aborts a job that holds the device for too long."""

import asyncio
from typing import NamedTuple

from evrun.daemon.devices.device import Device


class TimeLimit(NamedTuple):
    seconds: float
    setting: str = "watchdog_seconds"


class Watchdog:
    """One timer serves many jobs."""

    def __init__(self, device: Device, limit: TimeLimit) -> None:
        self._device = device
        self.limit = limit
        self._loop = asyncio.get_running_loop()
        self._due: float | None = None
        self._armed = False

    def start(self) -> None:
        self._due = self._loop.time() + self.limit.seconds
        if not self._armed:
            self._arm(self._due)

    def stop(self) -> None:
        self._due = None

    def _arm(self, at: float) -> None:
        self._armed = True
        self._loop.call_at(at, self._check, at)

    def _check(self, now: float) -> None:
        self._armed = False
        if self._due is None:
            return
        if self._due <= now:
            self._device.abort(f"the firmware hung: {self.limit.setting} is {self.limit.seconds:g}")
            self._due = now + self.limit.seconds  # a device that was restarting had no job to abort
        self._arm(self._due)
