"""Reaches the daemon that a command uses."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from evrun.client.client import Client
from evrun.client.connecting import connect, local
from evrun.errors import InvalidRequest, Unavailable

T = TypeVar("T")


def ask_daemon(address: str | None, request: Callable[[Client], Awaitable[T]]) -> T:
    """Without an address the daemon is private, and gone when this returns, even on Ctrl-C."""

    async def ask() -> T:
        client = await (local() if address is None else _connect(address))
        try:
            return await request(client)
        finally:
            await client.close()

    return asyncio.run(ask())


async def _connect(address: str) -> Client:
    try:
        return await connect(address)
    except InvalidRequest as error:
        raise InvalidRequest("--connect", error.reason) from None
    except Unavailable as error:
        raise Unavailable(f"{error}; check --connect, or start one with 'evrun serve'") from None
