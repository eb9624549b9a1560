"""The two ways to get a client."""

import asyncio
import contextlib
from collections.abc import Callable, Generator
from typing import Any

import grpc

from evrun.client.channel import Channel, Credentials, TlsChoice, require_address
from evrun.client.client import Client
from evrun.client.forks import require_not_forked
from evrun.client.private_daemon import private_daemon
from evrun.client.session import Session
from evrun.client.side_socket import attach
from evrun.errors import Error, Unavailable
from evrun.v1.session_pb2 import Welcome

_WELCOME_SECONDS = 10


class Connecting:
    """Use it with `async with`; or await it, and call the client's `close()` later."""

    def __init__(
        self,
        find: Callable[[], contextlib.AbstractAsyncContextManager[str]],
        credentials: Credentials,
        shared_memory: bool = True,
    ) -> None:
        self._find = find
        self._credentials = credentials
        self._shared_memory = shared_memory
        self._clients: list[Client] = []

    def __await__(self) -> Generator[Any, None, Client]:
        return self._open().__await__()

    async def __aenter__(self) -> Client:
        self._clients.append(await self._open())
        return self._clients[-1]

    async def __aexit__(self, *_: object) -> None:
        await self._clients.pop().close()

    async def _open(self) -> Client:
        require_not_forked()
        async with contextlib.AsyncExitStack() as resources:
            address = await resources.enter_async_context(self._find())
            channel = Channel(address, self._credentials)
            resources.push_async_callback(channel.aclose)
            call, welcome = await _start_session(channel)
            side = await attach(welcome.side_socket, address) if self._shared_memory else None
            session = Session(call, welcome, address, side)
            resources.push_async_callback(session.close)
            return Client(channel, session, resources.pop_all())


def connect(
    address: str, *, token: str | None = None, tls: TlsChoice = None, shared_memory: bool = True
) -> Connecting:
    """Opens a session with the daemon at `unix:PATH` or `HOST:PORT`.

    `tls` is True, the path of the CA's certificate, or an `evrun.Tls`. With `shared_memory=False`,
    bytes travel inside gRPC even on the daemon's own host.
    """
    require_address(address)
    credentials = Credentials(token, tls)
    return Connecting(lambda: contextlib.nullcontext(address), credentials, shared_memory)


def local() -> Connecting:
    """Starts a private daemon, which ends with the client or with this process."""
    return Connecting(private_daemon, Credentials())


async def _start_session(channel: Channel) -> tuple[Any, Welcome]:
    failure = f"no session could be opened with a daemon at {channel.address}"
    call = channel.start_session()
    try:
        async with asyncio.timeout(_WELCOME_SECONDS):
            first = await call.read()
        if first is not grpc.aio.EOF:
            return call, first.welcome
        refusal: Error = Unavailable(f"{failure}: it ended the stream")
    except grpc.aio.AioRpcError as error:
        refusal = channel.explain(error, failure)
    except TimeoutError:
        refusal = Unavailable(f"{failure}: no answer within {_WELCOME_SECONDS} s")
    del call  # gRPC goes on reconnecting while anything, such as a traceback, refers to it
    raise refusal
