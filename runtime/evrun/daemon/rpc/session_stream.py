"""Joins a session to its gRPC stream. One task reads it and one writes it: gRPC allows no more."""

import asyncio
import time

import grpc

from evrun.daemon.rpc.access import Context
from evrun.daemon.rpc.parsing import parse_session_request
from evrun.daemon.session.session import Session
from evrun.v1.session_pb2 import SessionResponse

_TURN_SECONDS = 0.0005  # after this long on one message, the device and other sessions get a turn


async def converse(session: Session, context: Context) -> None:
    tasks = [asyncio.create_task(half(session, context)) for half in (_read, _write)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def _read(session: Session, context: Context) -> None:
    while (data := await context.read()) is not grpc.aio.EOF:
        turn_ends = time.monotonic() + _TURN_SECONDS
        for command in parse_session_request(data).commands:
            if command.HasField("close"):
                return
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _TURN_SECONDS
            await session.receive(command)
    session.finish()
    await asyncio.Future()  # the writer ends the conversation


async def _write(session: Session, context: Context) -> None:
    await context.write(SessionResponse(welcome=session.welcome()))
    while await session.outbox.wait():
        response = SessionResponse()
        session.outbox.take(response.replies)
        await context.write(response)
