"""Syncs the caches before and after the daemon or a soft device touches dma-bufs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping

from evrun.daemon.memory.block import LARGE, Block
from evrun.dma_buf import begin_access, end_access


@contextlib.asynccontextmanager
async def cpu_access(blocks: Mapping[Block, bool]) -> AsyncIterator[None]:
    """`blocks` says whether each is written. Accesses to one block take turns."""
    async with contextlib.AsyncExitStack() as stack:
        for block in sorted(blocks, key=lambda block: block.id):  # one order, so no deadlock
            if block.needs_sync:
                await stack.enter_async_context(block.cpu_turn)
                await _sync(begin_access, block, blocks[block])
                stack.push_async_callback(_sync, end_access, block, blocks[block])
        yield


async def _sync(step: Callable[[int, bool], None], block: Block, writes: bool) -> None:
    if block.size > LARGE or block.is_imported:  # which may have to wait for its producer
        await asyncio.to_thread(step, block.fd, writes)
    else:
        step(block.fd, writes)
