"""Loads on what needs no session: status, health, reflection, metrics and bare connections."""

import asyncio
import time
from functools import partial

from google.rpc import code_pb2
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from bench.loads.http2 import Connection, framed
from bench.loads.load import MANY, SERVICE, Actor, Load
from bench.loads.session import Refused

_HEALTH = "/grpc.health.v1.Health"
_REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
_DESCRIBE = ServerReflectionRequest(file_containing_symbol="evrun.v1.RuntimeService")


async def _flood(method: str, body: bytes, actor: Actor, at_once: int = 16) -> None:
    connection = await actor.connect()

    async def keep_calling() -> None:
        while True:
            call, started = await connection.call(method, keeps=False), time.monotonic()
            await call.send(body, is_last=True)
            await actor.finish(call, "calls", started)

    async with asyncio.TaskGroup() as calls:
        for _ in range(at_once):
            calls.create_task(keep_calling())


async def _status(actor: Actor) -> None:
    """Each has a session too, so that the status is long."""
    await actor.session()
    await _flood(f"{SERVICE}/GetStatus", framed(b""), actor, 4)


async def _watches(actor: Actor) -> None:
    connection = await actor.connect()
    for _ in range(100):
        call = await connection.call(f"{_HEALTH}/Watch")
        await call.send(framed(b""), is_last=True)
        if await call.read() is None:
            await actor.finish(call, "")
        else:
            actor.tally.work["watches"] += 1
    await _until_it_ends(actor, connection)


async def _idle_connection(actor: Actor) -> None:
    connection = await actor.connect(over_tcp=actor.index % 2 == 0)
    await connection.greeted()
    actor.tally.work["opened"] += not connection.ending
    await _until_it_ends(actor, connection)


async def _pings(actor: Actor) -> None:
    connection = await actor.connect()
    await connection.greeted()
    while not connection.ending:
        answered = connection.pings_answered
        for _ in range(1000):
            connection.h2.ping(bytes(8))
        connection.flush()
        actor.tally.work["pings"] += 1000
        while connection.pings_answered < answered + 1000 and not connection.ending:
            await connection.change()
    await _until_it_ends(actor, connection)


async def _until_it_ends(actor: Actor, connection: Connection) -> None:
    while not connection.ending:
        await connection.change()
    actor.tally.failed(*connection.ending, None)
    await asyncio.sleep(1)
    raise Refused


async def _scrape(actor: Actor) -> None:
    reader, writer = await _connect_to_metrics(actor)
    started = time.monotonic()
    writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
    _, _, body = (await reader.read()).partition(b"\r\n\r\n")
    if b"evrun_" in body:
        actor.tally.work["scrapes"] += 1
    elif body:
        actor.tally.failed(code_pb2.RESOURCE_EXHAUSTED, body.decode(), time.monotonic() - started)


async def _idle_scraper(actor: Actor) -> None:
    reader, writer = await _connect_to_metrics(actor)
    writer.write(b"GET /metrics HTTP/1.0\r\n" + b"X: %s\r\n" % (b"x" * 60_000) * 8)
    actor.tally.work["opened"] += 1
    await reader.read()
    await asyncio.sleep(1)


async def _connect_to_metrics(actor: Actor) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    assert actor.daemon.metrics
    host, _, port = actor.daemon.metrics.rpartition(":")
    reader, writer = await asyncio.open_connection(host, port)
    actor.resources.callback(writer.transport.abort)
    return reader, writer


LOADS = (
    Load("GetStatus", _status, MANY, {"calls": 200}),
    Load(
        "Health checks",
        partial(_flood, f"{_HEALTH}/Check", framed(b"")),
        16,
        {"calls": 1000},
    ),
    Load("Health watches", _watches, 64, {"watches": 256}),
    Load(
        "Reflection",
        partial(_flood, _REFLECTION, framed(_DESCRIBE.SerializeToString()) * 8),
        16,
        {"calls": 100},
    ),
    Load("Metrics scrapes", _scrape, 32, {"scrapes": 2, "metrics": 1}),
    Load("Unfinished metrics scrapes", _idle_scraper, 900, {"opened": 100}),
    Load("Pings", _pings, 16, {"pings": 16_000}, errors=("UNAVAILABLE",)),
    Load(
        "Idle connections",
        _idle_connection,
        1000,
        {"opened": 300, "connections": 1},
        errors=("UNAVAILABLE",),
        clients_among_others=200,
    ),
)
