"""Loads of Execute calls. Each client is one caller, with one connection."""

import asyncio
import functools
import gzip
import itertools
import time
from collections.abc import Awaitable, Callable
from functools import partial

from bench.loads import requests
from bench.loads.http2 import NARROW_WINDOW, WIDE_WINDOW, Call, Connection, Headers, framed
from bench.loads.kinds.sessions import new_name
from bench.loads.load import SERVICE, Actor, Load
from bench.loads.requests import MIB, TINY_SIDE, histogram
from bench.loads.session import LIMITS, STALL_SECONDS
from evrun import Rect, TensorSpec, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.wire.identity import Identity

_LARGEST_ROWS = LIMITS.execute_message_bytes // 4096 - 1
_variants = itertools.count()

OneCall = Callable[[Actor, Connection], Awaitable[object]]


@functools.cache
def _histogram(height: int, width: int = 4096) -> bytes:
    message = ExecuteRequest(request=histogram(height, width), inputs=[bytes(height * width)])
    return framed(message.SerializeToString())


def _tiny() -> bytes:
    return _histogram(TINY_SIDE, TINY_SIDE)


def _large_request() -> bytes:
    return _histogram(_LARGEST_ROWS)


@functools.cache
def _large_response() -> bytes:
    op = ops.Preproc(
        destination=Rect(0, 0, 4096, 4096),
        input_format="gray",
        output_format="gray",
        interpolation="nearest",
    )
    result = TensorSpec((4096, 4096, 1), "float32")
    request = requests.request(op, requests.gray(8, 8), outputs=(result,))
    return framed(ExecuteRequest(request=request, inputs=[bytes(64)]).SerializeToString())


def _new_crops() -> bytes:
    request = requests.crops(next(_variants))
    height, width, channels = request.inputs[0].shape
    image = bytes(height * width * channels)
    return framed(ExecuteRequest(request=request, inputs=[image]).SerializeToString())


@functools.cache
def _compressed(rows: int) -> bytes:
    message = ExecuteRequest(request=histogram(rows, 4096), inputs=[bytes(rows * 4096)])
    return framed(gzip.compress(message.SerializeToString(), 1), is_compressed=True)


async def _open(actor: Actor, connection: Connection, metadata: Headers = ()) -> Call:
    identity = () if metadata else Identity(f"caller {actor.index}").metadata
    return await connection.call(f"{SERVICE}/Execute", [*identity, *metadata], keeps=False)


async def _whole(
    body: Callable[[], bytes], actor: Actor, connection: Connection, metadata: Headers = ()
) -> None:
    data = body()
    call, started = await _open(actor, connection, metadata), time.monotonic()
    await call.send(data, is_last=True)
    await actor.finish(call, "calls", started)


async def _named(actor: Actor, connection: Connection) -> None:
    await _whole(_tiny, actor, connection, Identity(new_name()).metadata)


async def _zipped(actor: Actor, connection: Connection) -> None:
    """Every other caller's request unpacks to more than the limit."""
    rows = _LARGEST_ROWS + 256 * (actor.index % 2)
    await _whole(partial(_compressed, rows), actor, connection, [("grpc-encoding", "gzip")])


async def _paused(actor: Actor, connection: Connection) -> None:
    body, call = memoryview(_large_request()), await _open(actor, connection)
    actor.tally.work["calls begun"] += 1
    await call.send(body[: 8 * MIB])
    actor.tally.work["calls paused"] += not call.ending
    await actor.finish(call, "calls")


async def _trickling(actor: Actor, connection: Connection) -> None:
    body, call = memoryview(_large_request()), await _open(actor, connection)
    for at in range(len(body)):
        if call.ending:
            break
        await call.send(body[at : at + 1])
        actor.tally.work["bytes"] += 1
        await asyncio.sleep(0.05)
    await actor.finish(call, "calls")


async def _not_reading(actor: Actor, connection: Connection) -> None:
    call = await _open(actor, connection)
    with call.withholding():
        await call.send(_large_response(), is_last=True)
        while not (call.received_bytes or call.ending):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        actor.tally.work["unread responses"] += call.received_bytes > 0
        await asyncio.sleep(10 * STALL_SECONDS * (not call.ending))
    await actor.finish(call, "calls")


async def _cancelled(actor: Actor, connection: Connection) -> None:
    call = await _open(actor, connection)
    await call.send(_histogram(64), is_last=True)
    call.cancel()
    actor.tally.work["cancelled calls"] += 1
    await asyncio.sleep(0.01)
    if connection.ending:
        await actor.finish(await _open(actor, connection), "calls")


async def _caller(one_call: OneCall, at_once: int, actor: Actor, window: int = WIDE_WINDOW) -> None:
    connection = await actor.connect(window, over_tcp=True)

    async def keep_calling() -> None:
        while True:
            await one_call(actor, connection)

    async with asyncio.TaskGroup() as calls:
        for _ in range(at_once):
            calls.create_task(keep_calling())


_ALL = LIMITS.execute_calls
_FILLS = ("memory_bytes",)

LOADS = (
    Load(
        "Execute: 256 tiny calls at once",
        partial(_caller, partial(_whole, _tiny), _ALL),
        1,
        {"calls": 1000},
    ),
    Load(
        "Execute: 2 tiny calls at once",
        partial(_caller, partial(_whole, _tiny), 2),
        _ALL - 1,
        {"calls": 1000},
    ),
    Load("Execute: a new name for each call", partial(_caller, _named, 8), 8, {"calls": 1000}),
    *(
        Load(
            f"Execute: 256 {what} of 64 MiB",
            partial(_caller, partial(_whole, body), _ALL // 64),
            64,
            {"calls": 3},
            fills=_FILLS,
        )
        for what, body in (("requests", _large_request), ("responses", _large_response))
    ),
    Load(
        "Execute: requests of 65 MiB",
        partial(_caller, partial(_whole, partial(_histogram, _LARGEST_ROWS + 256)), 16),
        16,
        {"execute_message_bytes": 100},
    ),
    Load(
        "Execute: admitting 4096 ROIs",
        partial(_caller, partial(_whole, _new_crops), 4),
        16,
        {"calls": 3},
    ),
    Load(
        "Execute: compressed requests of 64 and 65 MiB",
        partial(_caller, _zipped, 16),
        16,
        {"calls": 1, "execute_message_bytes": 1},
        fills=_FILLS,
    ),
    *(
        Load(
            f"Execute: 256 {what}",
            partial(_caller, one_call, _ALL // callers, window=NARROW_WINDOW),
            callers,
            proof,
            fills=_FILLS if callers > 1 else (),
        )
        for what, one_call, proof in (
            ("paused uploads", _paused, {"calls begun": 64, "calls paused": 1}),
            ("trickling uploads", _trickling, {"bytes": 2000}),
            ("unread responses", _not_reading, {"unread responses": 1}),
        )
        for callers in (1, 64)
    ),
    Load(
        "Execute: calls cancelled once sent",
        partial(_caller, _cancelled, 8),
        8,
        {"cancelled calls": 500},
    ),
)
