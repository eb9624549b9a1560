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

_tasks: set[asyncio.Task[None]] = set()  # the event loop holds tasks only weakly
_log = structlog.get_logger()


def start_copy(
    reads: Sequence[View],
    writes: Sequence[View],
    action: Callable[[], T],
    on_done: Callable[[T | Error], None],
) -> None:
    """Runs `action`, which may touch those views only. The caller holds their leases."""

    def attempt() -> T | Error:
        try:
            return action()
        except Exception:
            _log.exception("copy failed unexpectedly")
            return DeviceFault("the daemon failed while copying; see its log")

    async def with_cache_sync() -> None:
        blocks = {view.buffer.block: False for view in reads}
        try:
            async with cpu_access(blocks | {view.buffer.block: True for view in writes}):
                outcome = attempt() if is_small else await asyncio.to_thread(attempt)
        except Error as error:
            outcome = error
        on_done(outcome)

    views = (*reads, *writes)
    is_small = sum(view.size for view in views) <= LARGE
    if any(view.buffer.block.needs_sync for view in views):
        _tasks.add(task := asyncio.create_task(with_cache_sync()))
        task.add_done_callback(_tasks.discard)
    elif is_small:
        on_done(attempt())
    else:
        running = asyncio.get_running_loop().run_in_executor(None, attempt)
        running.add_done_callback(lambda _: on_done(running.result()))
