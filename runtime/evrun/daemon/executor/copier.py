"""Runs work on the daemon's own CPU, off the event loop if it is large."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import structlog

from evrun.daemon.executor.timeline import Timeline, Work
from evrun.daemon.memory.block import LARGE
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.errors import DeviceFault, Error

T = TypeVar("T")

_log = structlog.get_logger()


class Copier:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._copies: set[asyncio.Task[None]] = set()

    def start(self, work: Work[T], action: Callable[[], T]) -> None:
        """Runs `action`, which may touch the work's views only, and then retires the work."""
        reads, writes = work.reads, work.writes

        def attempt() -> T | Error:
            try:
                return action()
            except Exception:
                _log.exception("copy failed unexpectedly")
                return DeviceFault("the daemon failed while copying; see its log")

        async def in_sync(is_small: bool) -> None:
            blocks = {view.buffer.block: False for view in reads}
            try:
                async with cpu_access(blocks | {view.buffer.block: True for view in writes}):
                    outcome = attempt() if is_small else await asyncio.to_thread(attempt)
            except Error as error:
                outcome = error
            self._timeline.retire(work, outcome)

        views = (*reads, *writes)
        is_small = sum(view.size for view in views) <= LARGE
        if any(view.buffer.block.needs_sync for view in views):
            self._copies.add(task := asyncio.create_task(in_sync(is_small)))
            task.add_done_callback(self._copies.discard)
        elif is_small:
            self._timeline.retire(work, attempt())
        else:
            running = asyncio.get_running_loop().run_in_executor(None, attempt)
            running.add_done_callback(lambda _: self._timeline.retire(work, running.result()))
