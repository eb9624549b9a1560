"""The two ways to get a client: join a running daemon, or start a private one."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from evrun.client.client import Client
from evrun.client.connection.grpc_credentials import Credentials, TlsChoice
from evrun.client.connection.grpc_transport import open_grpc_transport, require_address
from evrun.client.connection.private_daemon import private_daemon
from evrun.client.connection.session import ClientSession, Reconnector, open_session
from evrun.errors import Unavailable
from evrun.wire.addresses import find_default_address
from evrun.wire.identity import Identity, Priority, checked_identity, program_name


class Connecting:
    """Use it with `async with`; or await it, and call the client's `close()` later."""

    def __init__(self, open_client: Callable[[], Awaitable[Client]]) -> None:
        self._open = open_client
        self._clients: list[Client] = []

    def __await__(self) -> Generator[Any, None, Client]:
        return self._open().__await__()

    async def __aenter__(self) -> Client:
        self._clients.append(await self._open())
        return self._clients[-1]

    async def __aexit__(self, *_: object) -> None:
        await self._clients.pop().close()


async def _open(
    address: str | None, credentials: Credentials, shared_memory: bool, is_private: bool
) -> Client:
    require_not_forked()
    async with contextlib.AsyncExitStack() as resources:
        own = await resources.enter_async_context(private_daemon()) if is_private else None
        found = own.address if own else address or find_default_address()

        async def open_next() -> ClientSession:
            if own:
                own.require_running()
            return await open_session(await open_grpc_transport(found, credentials), shared_memory)

        reconnector = Reconnector(await open_next(), open_next)
        resources.push_async_callback(reconnector.close)
        return Client(reconnector, resources.pop_all())


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: TlsChoice = None,
    shared_memory: bool = True,
    name: str | None = None,
    priority: Priority = "normal",
) -> Connecting:
    """Connects to a running daemon.

    Args:
        address: `unix:PATH` or `HOST:PORT`. Of several daemons, as in `ipv4:A:PORT,B:PORT` or
            behind one DNS name, the first that accepts is used. By default, it is the daemon of
            this user's plain `evrun serve`, or else the system's service.
        token: The daemon's bearer token, if it demands one.
        tls: True to trust the public authorities, the path of the one authority's certificate, or
            a [`Tls`][evrun.Tls]. By default, the connection is not encrypted.
        shared_memory: If False, tensors travel inside gRPC even on the daemon's own host.
        name: What the daemon's status, log and metrics call this client, in at most 64 characters.
            By default, it is the name of the program's script or module.
        priority: `"background"` gives this client the time that the others leave, and a small
            share while they leave none.

    Returns:
        An object that gives a [`Client`][evrun.Client]. Use it with `async with`; or await it,
            and call the client's `close()` later.

    Raises:
        InvalidRequest: The address, token, name, priority or a TLS file is malformed.
        Unauthenticated: The daemon did not accept the token or the client's certificate.
        ResourceExhausted: The daemon has as many sessions as it allows.
        Unavailable: No daemon answered within 10 seconds, it is draining, TLS failed, or this
            process was forked from one that had used evrun.
    """
    if address is not None:
        require_address(address)
    who = checked_identity(program_name() if name is None else name, priority)
    credentials = Credentials(who, token, tls)
    return Connecting(lambda: _open(address, credentials, shared_memory, is_private=False))


def local() -> Connecting:
    """Starts a private daemon, which ends with its client or with this process.

    Returns:
        An object that gives a [`Client`][evrun.Client], as from [`connect`][evrun.connect].

    Raises:
        Unavailable: The daemon could not start. It needs Linux, and an install with the firmware.
    """
    credentials = Credentials(Identity(program_name()))
    return Connecting(lambda: _open(None, credentials, shared_memory=True, is_private=True))


def require_not_forked() -> None:
    """A forked child inherits gRPC's state and our event loop, but none of their threads."""
    if _first_process() != os.getpid():
        raise Unavailable(
            "this process was forked from one that had used evrun, and would hang; start it with "
            'multiprocessing.get_context("spawn")'
        )


@functools.cache
def _first_process() -> int:
    return os.getpid()
