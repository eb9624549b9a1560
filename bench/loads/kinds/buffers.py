"""Loads that allocate, fill and copy buffers."""

import asyncio
import contextlib
import fcntl
import os
import socket
from collections.abc import Callable
from functools import partial

from bench.loads.http2 import NARROW_WINDOW
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import COUNTS_BYTES, MIB, TINY_SIDE, histogram
from bench.loads.session import (
    LIMITS,
    Refused,
    Session,
    allocate,
    batch,
    free,
    part,
    read,
    submit,
    write,
)
from evrun import memfd
from evrun.v1 import session_pb2 as pb
from evrun.wire.side_socket import send_descriptor, socket_address

_FILLING_SIZES = (64 * MIB, 8 * MIB, MIB, 64 << 10, 4096)


async def fill_with_buffers(session: Session) -> list[int]:
    """Allocates until not even a page fits. Returns the handles."""
    handles = []
    for size in _FILLING_SIZES:
        while replies := await session.run(batch([allocate(size)]), "allocations"):
            handles.append(replies[0].allocated.handle)
    return handles


async def _full_budget(actor: Actor) -> None:
    session = await actor.session()
    while True:  # it takes whatever the light client lets go of
        await fill_with_buffers(session)
        await asyncio.sleep(0.01)


async def _heap_and_buffers_in_turn(actor: Actor) -> None:
    """Unread replies fill the heap, among small plans that outlast them and keep it in pieces."""
    keeper, probe = await actor.session(), batch([allocate(64 * MIB)])
    for turn in range(LIMITS.session_plans // 16):
        reader = await actor.session(NARROW_WINDOW)
        reads = batch([read(await reader.buffer(250 << 10))] * 16)
        await actor.crowd.wait()
        with reader.call.withholding():
            for step in range(16):
                await reader.send(reads.messages)
                with contextlib.suppress(Refused):
                    await keeper.plan(histogram(actor.index + 1, 16 * turn + step + 1))
            await asyncio.sleep(0.5)
            await actor.crowd.wait()
            spare = await keeper.run(probe, "")
            actor.tally.work["times full of replies"] += not spare and not actor.index
            await actor.crowd.wait()
        reader.call.connection.close()
        await asyncio.sleep(0.1)
        handles = await fill_with_buffers(keeper)
        await actor.crowd.wait()
        actor.tally.work["times full of buffers"] += not actor.index
        await keeper.ask([*map(free, handles), *(free(r.allocated.handle) for r in spare)])


async def _most_buffers(actor: Actor) -> None:
    """Its jobs use each in turn, so the firmware maps them all."""
    session = await actor.session()
    plan, jobs = await session.plan(histogram()), []
    for _ in range(LIMITS.session_buffers // LIMITS.session_jobs + 1):
        replies = await session.run(batch([allocate(4096)] * LIMITS.session_jobs), "allocations")
        views = [pb.View(buffer=reply.allocated.handle, size=4096) for reply in replies]
        jobs.append(
            batch(
                submit(plan, [part(view, 0, TINY_SIDE**2)], [part(view, 2048, COUNTS_BYTES)])
                for view in views
            )
        )
    if not any(some.replies for some in jobs):
        raise Refused
    while True:
        for some in jobs:
            await session.run(some, "jobs")


async def _largest_buffers(actor: Actor) -> None:
    """Their sizes take turns, so that the pool cannot always supply them."""
    session = await actor.session()
    for eighths in (8, 7, 6, 7, 8):
        command = allocate(LIMITS.session_memory_bytes * eighths // 8)
        for reply in await session.run(batch([command]), "allocations"):
            await session.ask([free(reply.allocated.handle)])


async def _transfers(command: Callable[[pb.View], pb.Command], size: int, actor: Actor) -> None:
    session = await actor.session()
    await session.repeat(batch([command(await session.buffer(size))]), "transfers")


async def _side_socket(actor: Actor, session: Session) -> socket.socket:
    offer, loop = session.welcome.side_socket, asyncio.get_running_loop()
    side = actor.resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    side.setblocking(False)
    side.connect(socket_address(offer.path))
    side.send(offer.token)
    if not await loop.sock_recv(side, 1):
        raise Refused
    return side


async def _staged_copies(actor: Actor) -> None:
    session, size = await actor.session(), 128 * MIB
    await _side_socket(actor, session)
    (reply,) = await session.ask([pb.Command(allocate=pb.Allocate(size=size, staging=True))])
    staging, view = pb.View(buffer=reply.allocated.handle, size=size), await session.buffer(size)
    copy_in = batch([pb.Command(write=pb.Write(view=view, source=staging))])
    copy_out = batch([pb.Command(read=pb.Read(view=view, destination=staging))])
    while True:
        await session.run(copy_in, "copies")
        await session.run(copy_out, "copies")


async def _imports(actor: Actor) -> None:
    """The files are sparse, and the daemon is the last to close each."""
    session = await actor.session()
    side = await _side_socket(actor, session)
    while True:
        with open(memfd.create("load"), "rb") as file:  # noqa: ASYNC230
            os.ftruncate(file.fileno(), 128 * MIB)
            fcntl.fcntl(file, memfd.F_ADD_SEALS, memfd.F_SEAL_SHRINK)
            send_descriptor(side, 1, file.fileno())
        (reply,) = await session.ask([pb.Command(adopt=pb.Adopt())], "imports")
        await session.ask([free(reply.allocated.handle)])


_FILLS = ("memory_bytes",)

LOADS = (
    Load("The budget in buffers", _full_budget, 2, {"memory_bytes": 5}, fills=_FILLS),
    Load(
        "The budget in buffers",
        _full_budget,
        MANY,
        {"memory_bytes": 500},
        fills=_FILLS,
    ),
    Load(
        "The budget in unread replies and in buffers, in turn",
        _heap_and_buffers_in_turn,
        24,
        {"times full of replies": 1, "times full of buffers": 2},
        fills=_FILLS,
    ),
    Load(
        "The most buffers, with a job on each",
        _most_buffers,
        16,
        {"buffers": 1, "jobs": 500},
        fills=("buffers",),
    ),
    Load(
        "The largest buffers, allocated and freed",
        _largest_buffers,
        3,
        {"allocations": 4},
        fills=_FILLS,
    ),
    *(
        Load(
            f"Inline {command.__name__}s of {mebibytes} MiB",
            partial(_transfers, command, mebibytes * MIB),
            clients,
            {"transfers": clients},
            fills=_FILLS,
        )
        for command in (write, read)
        for mebibytes, clients in ((240, 2), (4, MANY))
    ),
    Load("Copies of 128 MiB through staging", _staged_copies, 3, {"copies": 6}),
    Load("Imports of 128 MiB", _imports, 4, {"imports": 8}),
)
