"""Loads that misuse a session's stream: they stop reading, stop sending or send odd messages."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from functools import partial

from bench.loads import requests
from bench.loads.http2 import NARROW_WINDOW, WIDE_WINDOW, framed
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import MIB, histogram
from bench.loads.session import (
    LIMITS,
    STALL_SECONDS,
    Batch,
    Session,
    batch,
    prepare,
    read,
    submit_inline,
)
from evrun.v1 import session_pb2 as pb
from evrun.wire.records import length_head
from evrun.wire.session_stream import MAX_SESSION_MESSAGE

_EMPTY_ENTRIES = MAX_SESSION_MESSAGE // 2 - 32


async def _unread(make: Callable[[Session], Awaitable[Batch]], actor: Actor) -> None:
    """Half of the clients leave their socket unread, and the others only their stream."""
    is_stopped = actor.index % 2
    session = await actor.session(WIDE_WINDOW if is_stopped else NARROW_WINDOW)
    commands = await make(session)
    async with session.sending(commands):
        with session.call.connection.paused() if is_stopped else session.call.withholding():
            await asyncio.sleep(STALL_SECONDS)
        await session.collect(commands.replies, "late replies")


async def _reads(session: Session) -> Batch:
    return batch([read(await session.buffer(MIB))] * (session.welcome.byte_credits // MIB))


async def _refusals(_: Session) -> Batch:
    return _empty_commands(20_000)


async def _facts(_: Session) -> Batch:
    return _prepares_with_facts()


@functools.cache
def _empty_commands(count: int) -> Batch:
    return batch([pb.Command()] * count)


@functools.cache
def _prepares_with_facts() -> Batch:
    count = LIMITS.session_jobs
    return Batch(batch([prepare(requests.crops())]).messages * count, count)


async def _half_sent(actor: Actor) -> None:
    session = await actor.session()
    job = batch([submit_inline(histogram(24 << 10, 1024), 24 * MIB)])
    await session.send(job.messages[:-1])
    await actor.crowd.wait()
    await asyncio.sleep(STALL_SECONDS / 2)
    await session.run(Batch(job.messages[-1:], 1), "jobs")


async def _half_sent_message(actor: Actor) -> None:
    session, message = await actor.session(), _largest_graph()
    await session.send([message[:-1]])
    actor.tally.work["stalls"] += 1
    await session.hold()


@functools.cache
def _largest_graph() -> bytes:
    return batch([prepare(requests.crops_graph(0))]).messages[0]


@functools.cache
def _one_byte_pieces(in_one_message: bool) -> Batch:
    side = 32
    head = batch([submit_inline(histogram(side, side), side * side)]).messages[0]
    piece = pb.SessionRequest(commands=[pb.Command(payload=b"\0")]).SerializeToString()
    return Batch([head, framed(piece * side**2) if in_one_message else framed(piece) * side**2], 1)


async def _pieces(actor: Actor) -> None:
    session = await actor.session()
    await session.repeat(_one_byte_pieces(actor.index % 2 == 0), "jobs")


def _field(number: int, body: bytes) -> bytes:
    return length_head(number, len(body)) + body


@functools.cache
def _unanswered_commands() -> Batch:
    """The first has an id, so that its refusal shows that the daemon has begun on them."""
    first = pb.SessionRequest(commands=[pb.Command(id=1)]).SerializeToString()
    empty = _field(pb.SessionRequest.COMMANDS_FIELD_NUMBER, b"")
    return Batch([framed(first + empty * _EMPTY_ENTRIES)], 1)


@functools.cache
def _empty_inputs() -> Batch:
    command = pb.Command()
    command.submit.MergeFromString(_field(pb.Submit.INPUTS_FIELD_NUMBER, b"") * _EMPTY_ENTRIES)
    return batch([command])


@functools.cache
def _empty_specs() -> Batch:
    command = prepare(histogram())
    request = command.prepare.request
    request.MergeFromString(_field(request.INPUTS_FIELD_NUMBER, b"") * _EMPTY_ENTRIES)
    return batch([command])


@functools.cache
def _oversized() -> Batch:
    command = pb.Command(id=1, payload=bytes(LIMITS.execute_message_bytes - MIB))
    return Batch([framed(pb.SessionRequest(commands=[command]).SerializeToString())], 1)


async def _repeated(make: Callable[[], Batch], actor: Actor) -> None:
    commands, session = make(), await actor.session()
    while True:
        async with session.sending(commands, is_timed=True):
            await session.collect(commands.replies, "")


_FILLS = ("memory_bytes",)

LOADS = (
    Load(
        "Unread replies",
        partial(_unread, _reads),
        MANY,
        {"late replies": 100},
        least_peak_mib=900,
        fills=_FILLS,
    ),
    Load("Unread refusals", partial(_unread, _refusals), MANY, {"UNIMPLEMENTED": 10_000}),
    Load(
        "Unread facts",
        partial(_unread, _facts),
        MANY,
        {"late replies": 100},
        fills=_FILLS,
    ),
    Load(
        "Half-sent payloads",
        _half_sent,
        MANY,
        {"memory_bytes": 1},
        fills=_FILLS,
    ),
    Load(
        "Half-sent messages of 2 MiB",
        _half_sent_message,
        MANY,
        {"stalls": MANY},
        fills=_FILLS,
    ),
    Load("Payloads in one-byte pieces", _pieces, MANY, {"jobs": 20}),
    Load(
        "A million empty commands a message",
        partial(_repeated, _unanswered_commands),
        MANY,
        {"UNIMPLEMENTED": MANY},
    ),
    Load(
        "A million empty bindings a message",
        partial(_repeated, _empty_inputs),
        2,
        {"INVALID_ARGUMENT": 1},
    ),
    Load(
        "A million empty specs a message",
        partial(_repeated, _empty_specs),
        MANY,
        {"memory_bytes": 1},
        errors=("INVALID_ARGUMENT",),
        fills=_FILLS,
    ),
    Load(
        "Messages of 63 MiB",
        partial(_repeated, _oversized),
        MANY,
        {"message size": 10},
    ),
)
