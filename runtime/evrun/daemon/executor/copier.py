"""Lets the daemon's own CPU read and write buffers, off the event loop if they are large."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

import structlog

from evrun.daemon.memory.block import LARGE
from evrun.daemon.memory.budget import Account
from evrun.daemon.memory.buffer import View
from evrun.daemon.memory.bulk import InPieces, run_in_bulk
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.daemon.turns import Share, Turns
from evrun.errors import DeviceFault, Error

T = TypeVar("T")

_tasks: set[asyncio.Task[None]] = set()  # the event loop holds tasks only weakly
# Copies of dma-bufs are tasks, and thousands may begin in one pass. They take turns instead, and
# only one of a client's waits in that line at a time.
_turns = Turns()
_places = weakref.WeakKeyDictionary[Account, tuple[Share, asyncio.Lock]]()
_log = structlog.get_logger()


def start_copy(
    reads: Sequence[View],
    writes: Sequence[View],
    action: Callable[[], T],
    on_done: Callable[[T | Error], None],
) -> None:
    """Runs `action`, which may touch those views only. The caller holds their leases.

    A large one should be `InPieces`, so that other clients' copies need not wait for all of it.
    """
    views = (*reads, *writes)
    nbytes = action.nbytes if isinstance(action, InPieces) else sum([view.size for view in views])
    account = views[0].buffer.account

    async def with_cache_sync(share: Share, first_in_line: asyncio.Lock) -> None:
        async with first_in_line:
            await share.turn()
        blocks = {view.buffer.block: False for view in reads}
        try:
            async with cpu_access(blocks | {view.buffer.block: True for view in writes}):
                if nbytes <= LARGE:
                    outcome = _attempt(action)
                else:
                    await asyncio.wait([running := run_in_bulk(account, action, nbytes)])
                    outcome = _attempt(running.result)
        except Error as error:
            outcome = error
        on_done(outcome)

    if any(view.buffer.block.needs_sync for view in views):
        if account not in _places:
            _places[account] = Share(_turns), asyncio.Lock()
        share, lock = _places[account]
        _tasks.add(task := asyncio.create_task(share.metered(with_cache_sync, share, lock)))
        task.add_done_callback(_tasks.discard)
    elif nbytes <= LARGE:
        on_done(_attempt(action))
    else:
        running = run_in_bulk(account, action, nbytes)
        running.add_done_callback(lambda done: on_done(_attempt(done.result)))


def _attempt(action: Callable[[], T]) -> T | Error:
    try:
        return action()
    except Exception:
        _log.exception("copy failed unexpectedly")
        return DeviceFault("the daemon failed while copying; see its log")
