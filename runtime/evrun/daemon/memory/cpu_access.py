"""The bracket in which a CPU, the daemon's or a soft device's, may touch dma-bufs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping

from evrun.daemon.memory.block import LARGE, Block
from evrun.dma_buf import begin_access, end_access


@contextlib.asynccontextmanager
async def cpu_access(blocks: Mapping[Block, bool]) -> AsyncIterator[None]:
    """`blocks` says whether each is written. A block has one bracket open at a time."""
    async with contextlib.AsyncExitStack() as brackets:
        for block in sorted(blocks, key=lambda block: block.id):  # one order, so no deadlock
            if block.needs_sync:
                await brackets.enter_async_context(block.cpu_turn)
                await _sync(begin_access, block, blocks[block])
                brackets.push_async_callback(_sync, end_access, block, blocks[block])
        yield


async def _sync(step: Callable[[int, bool], None], block: Block, writes: bool) -> None:
    if block.size > LARGE or block.is_foreign:  # which may have to wait for its producer
        await asyncio.to_thread(step, block.fd, writes)
    else:
        step(block.fd, writes)
