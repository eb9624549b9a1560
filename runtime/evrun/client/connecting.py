"""The two ways to get a client."""

import asyncio
import contextlib
from collections.abc import Callable, Generator
from typing import Any

import grpc

from evkernels.errors import shown
from evrun.client.client import Client
from evrun.client.forks import require_not_forked
from evrun.client.private_daemon import private_daemon
from evrun.client.session import Session
from evrun.errors import InvalidRequest, Unavailable
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.errors import from_rpc_error
from evrun.wire.transport import CLIENT_OPTIONS

_WELCOME_SECONDS = 10


class Connecting:
    """Use it with `async with`; or await it, and call the client's `close()` later."""

    def __init__(self, find: Callable[[], contextlib.AbstractAsyncContextManager[str]]) -> None:
        self._find = find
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
            channel = grpc.aio.insecure_channel(address, CLIENT_OPTIONS)
            resources.push_async_callback(channel.close)
            stub: Any = RuntimeServiceStub(channel)  # type: ignore[no-untyped-call]
            session = await _open_session(stub.Session(), address)
            resources.push_async_callback(session.close)
            return Client(stub, session, resources.pop_all())


def connect(address: str) -> Connecting:
    """Opens a session with the daemon at `unix:PATH` or `HOST:PORT`."""
    if not isinstance(address, str) or ":" not in address:
        raise InvalidRequest("address", f"must be unix:PATH or HOST:PORT, got {shown(address)}")
    return Connecting(lambda: contextlib.nullcontext(address))


def local() -> Connecting:
    """Starts a private daemon, which ends with the client or with this process."""
    return Connecting(private_daemon)


async def _open_session(call: Any, address: str) -> Session:
    failure = f"no session could be opened with a daemon at {address}"
    try:
        async with asyncio.timeout(_WELCOME_SECONDS):
            first = await call.read()
    except grpc.aio.AioRpcError as error:
        raise from_rpc_error(error, failure) from None
    except TimeoutError:
        raise Unavailable(f"{failure}: no answer within {_WELCOME_SECONDS} s") from None
    if first is grpc.aio.EOF:
        raise Unavailable(f"{failure}: it ended the stream")
    return Session(call, first.welcome, address)
