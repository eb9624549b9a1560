"""Loads that open and end sessions."""

import itertools
from functools import partial

from bench.loads import requests
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import COUNTS_BYTES, TINY_SIDE, histogram
from bench.loads.session import LIMITS, allocate, batch, part, prepare, submit, submit_inline
from evrun.v1 import session_pb2 as pb
from evrun.wire.identity import MAX_NAME

_numbers = itertools.count()


def new_name() -> str:
    """The longest, with characters that mean something to terminals and to Prometheus."""
    return f'{next(_numbers)} \x1b[2J"\\\n[red]'.ljust(MAX_NAME, "\N{CAMERA}")


async def _one_job(actor: Actor) -> None:
    session = await actor.session(name=new_name())
    await session.run(batch([submit_inline(histogram(), TINY_SIDE**2)]), "sessions served")


async def _idle(actor: Actor) -> None:
    session = await actor.session()
    actor.tally.work["sessions served"] += 1
    await session.hold()


async def _full_session(closes: bool, actor: Actor) -> None:
    """It has the most plans, its share of the buffers, and the most jobs queued."""
    session = await actor.session()
    busy, first = await requests.busy_buffer(session)
    plans = await session.ask([prepare(histogram())] * (LIMITS.session_plans - 1))
    buffers = await session.ask([allocate(COUNTS_BYTES)] * 128)
    image = part(busy, 0, TINY_SIDE**2)
    outputs = (pb.View(buffer=reply.allocated.handle, size=COUNTS_BYTES) for reply in buffers)
    jobs = [
        submit(plan.prepared.handle, [image], [output])
        for plan, output in zip(plans[len(first) : LIMITS.session_jobs], itertools.cycle(outputs))
    ]
    await session.queue(batch(first + jobs), "queued commands")
    actor.tally.work["full sessions"] += 1
    if closes:
        await actor.crowd.wait()
        await session.send(batch([pb.Command(close=pb.Close())]).messages)
        await actor.finish(session.call, "closed")
        await actor.crowd.wait()
    else:
        await session.hold()


LOADS = (
    Load("Sessions of one job, each with a new name", _one_job, 32, {"sessions served": 300}),
    Load(
        "Too many sessions",
        _idle,
        4 * MANY,
        {"sessions served": MANY, "sessions": 200},
        clients_among_others=MANY,
    ),
    Load("Full sessions that close at once", partial(_full_session, True), MANY, {"closed": MANY}),
    Load(
        "Full sessions that are killed at once",
        partial(_full_session, False),
        MANY,
        {"full sessions": MANY},
    ),
)
