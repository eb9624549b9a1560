"""Runs a long computation for a client, without holding up the event loop or other clients."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from evrun.daemon.turns import Share

T = TypeVar("T")


async def run_in_slices(compute: Callable[[], T], share: Share) -> T:
    """`compute` must change nothing that is shared, and should call `checkpoint` often."""
    await share.next_turn()
    return await asyncio.to_thread(compute)
