"""The process that runs loads' clients."""

import asyncio
import contextlib
import os
import random
import resource

from bench.loads.kinds import LOADS
from bench.loads.load import Actor, Load, Transport
from bench.loads.processes import Answer
from bench.loads.tally import Tally
from bench.servers import Server

NICENESS = 5  # as the firmware's

_STAY_SECONDS, _AWAY_SECONDS = 4, 6  # the most, for a load among others


async def run_load(name: str, daemon: Server, transport: Transport, answer: Answer) -> None:
    """One load at its full size. It reports its tally."""
    _fit_process()
    load, tally = LOADS[name], Tally()
    answer(lambda: tally)
    await _run_clients(load, load.clients, daemon, tally, transport)


async def run_together(daemon: Server, answer: Answer) -> None:
    """Every load, most with one client. It reports their tallies by name.

    They come and go, or the first to take all of something would keep the others from starting.
    """
    _fit_process()
    tallies = {name: Tally() for name in LOADS}
    answer(lambda: tallies)

    async def come_and_go(load: Load) -> None:
        while True:
            await asyncio.sleep(random.uniform(0, _AWAY_SECONDS))
            transport = random.choice(list(Transport))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(random.uniform(1, _STAY_SECONDS)):
                    await _run_clients(
                        load, load.clients_among_others, daemon, tallies[load.name], transport
                    )

    await asyncio.gather(*map(come_and_go, LOADS.values()))


async def _run_clients(
    load: Load, count: int, daemon: Server, tally: Tally, transport: Transport
) -> None:
    crowd = asyncio.Barrier(count)
    await asyncio.gather(
        *(Actor(daemon, tally, n, crowd, transport).act(load.client) for n in range(count))
    )


def _fit_process() -> None:
    os.nice(NICENESS)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
