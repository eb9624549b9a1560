"""The two ways to get a client."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from evrun.client.client import Client
from evrun.client.connection.channel import Credentials, TlsChoice, require_address
from evrun.client.connection.forks import require_not_forked
from evrun.client.connection.link import Link, open_link
from evrun.client.connection.private_daemon import PrivateDaemon, private_daemon
from evrun.client.connection.renewal import RenewingLink
from evrun.wire.default_socket import find_default_address


class _OutsideDaemon(NamedTuple):
    address: str

    def require_running(self) -> None:
        """Only connecting can tell."""


class Connecting:
    """Use it with `async with`; or await it, and call the client's `close()` later."""

    def __init__(
        self,
        find: Callable[[], contextlib.AbstractAsyncContextManager[PrivateDaemon | _OutsideDaemon]],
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
            daemon = await resources.enter_async_context(self._find())

            async def open_next() -> Link:
                daemon.require_running()
                return await open_link(daemon.address, self._credentials, self._shared_memory)

            link = RenewingLink(await open_next(), open_next)
            resources.push_async_callback(link.close)
            return Client(link, resources.pop_all())


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: TlsChoice = None,
    shared_memory: bool = True,
) -> Connecting:
    """Opens a session with the daemon at `unix:PATH` or `HOST:PORT`. Of several, as in
    `ipv4:A:PORT,B:PORT` or behind one DNS name, it takes the first that accepts. With no address,
    it finds the daemon of this user's plain `evrun serve`, or else the system's service.

    `tls` is True, the path of the CA's certificate, or an `evrun.Tls`. With `shared_memory=False`,
    bytes travel inside gRPC even on the daemon's own host.
    """
    if address is not None:
        require_address(address)
    return Connecting(
        lambda: contextlib.nullcontext(_OutsideDaemon(address or find_default_address())),
        Credentials(token, tls),
        shared_memory,
    )


def local() -> Connecting:
    """Starts a private daemon, which ends with the client or with this process."""
    return Connecting(private_daemon, Credentials())
