"""Accepts browsers' connections, and bounds those that have shown no token."""

import asyncio
import contextlib
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from aiohttp import web

_MOST_STRANGERS = 64
_STRANGER_SECONDS = 10
_IDLE_SECONDS = 15
_ACCEPT_AGAIN_SECONDS = 0.1


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    host: str
    is_signed_in: bool = False
    stranger_since: float = field(default_factory=time.monotonic)


class Connections:
    """aiohttp limits neither their number nor how long one may stay silent."""

    def __init__(self) -> None:
        self._open: dict[int, _Connection] = {}  # by descriptor

    async def serve(
        self,
        listeners: Sequence[socket.socket],
        protocol: Callable[[], asyncio.BaseProtocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        """Returns once there has been no connection for a while."""

        async def accept_from(listener: socket.socket) -> None:
            listener.setblocking(False)
            while True:
                try:
                    accepted, (host, *_) = await loop.sock_accept(listener)
                except OSError:
                    await asyncio.sleep(_ACCEPT_AGAIN_SECONDS)
                    continue
                self._make_room()
                self._open[accepted.fileno()] = _Connection(accepted, host)
                tasks.create_task(shake_hands(accepted))
                await asyncio.sleep(0)  # or a flood would keep the loop to itself

        async def shake_hands(accepted: socket.socket) -> None:
            with contextlib.suppress(OSError):
                await loop.connect_accepted_socket(protocol, accepted, ssl=tls)

        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            accepting = [tasks.create_task(accept_from(listener)) for listener in listeners]
            await self._until_idle()
            for task in accepting:
                task.cancel()

    @contextlib.contextmanager
    def signed_in(self, request: web.Request) -> Iterator[None]:
        accepted = request.get_extra_info("socket")
        if not (connection := self._open.get(accepted.fileno()) if accepted else None):
            raise ConnectionResetError
        connection.is_signed_in = True
        try:
            yield
        finally:
            connection.is_signed_in, connection.stranger_since = False, time.monotonic()

    async def _until_idle(self) -> None:
        last_used = time.monotonic()
        while (now := time.monotonic()) < last_used + _IDLE_SECONDS or self._open:
            last_used = now if self._open else last_used
            for stranger in self._strangers():
                if now > stranger.stranger_since + _STRANGER_SECONDS:
                    self._drop(stranger)
            await asyncio.sleep(1)

    def _make_room(self) -> None:
        """It drops the oldest of the host that has the most."""
        if len(strangers := self._strangers()) >= _MOST_STRANGERS:
            counts = Counter(stranger.host for stranger in strangers)
            self._drop(min(strangers, key=lambda each: (-counts[each.host], each.stranger_since)))

    def _strangers(self) -> list[_Connection]:
        """It also forgets the connections that have closed."""
        self._open = {fd: each for fd, each in self._open.items() if each.socket.fileno() == fd}
        return [each for each in self._open.values() if not each.is_signed_in]

    def _drop(self, connection: _Connection) -> None:
        """Its transport then closes it, even in the middle of a TLS handshake."""
        del self._open[connection.socket.fileno()]
        with contextlib.suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)
