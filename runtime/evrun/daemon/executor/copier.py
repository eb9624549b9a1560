"""Lets the daemon's own CPU read and write buffers, off the event loop if they are large."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import structlog

from evrun.daemon.memory.block import LARGE
from evrun.daemon.memory.buffer import View
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.errors import DeviceFault, Error

T = TypeVar("T")

_log = structlog.get_logger()


class Copier:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self,
        reads: Sequence[View],
        writes: Sequence[View],
        action: Callable[[], T],
        on_done: Callable[[T | Error], None],
    ) -> None:
        """Runs `action`, which may touch those views only. The caller holds their leases."""

        async def with_cache_sync(is_small: bool) -> None:
            blocks = {view.buffer.block: False for view in reads}
            try:
                async with cpu_access(blocks | {view.buffer.block: True for view in writes}):
                    outcome = (
                        attempt(action) if is_small else await asyncio.to_thread(attempt, action)
                    )
            except Error as error:
                outcome = error
            on_done(outcome)

        views = (*reads, *writes)
        is_small = sum(view.size for view in views) <= LARGE
        if any(view.buffer.block.needs_sync for view in views):
            self._tasks.add(task := asyncio.create_task(with_cache_sync(is_small)))
            task.add_done_callback(self._tasks.discard)
        elif is_small:
            on_done(attempt(action))
        else:
            running = asyncio.get_running_loop().run_in_executor(None, attempt, action)
            running.add_done_callback(lambda _: on_done(running.result()))


def attempt(action: Callable[[], T]) -> T | Error:
    try:
        return action()
    except Exception:
        _log.exception("copy failed unexpectedly")
        return DeviceFault("the daemon failed while copying; see its log")
