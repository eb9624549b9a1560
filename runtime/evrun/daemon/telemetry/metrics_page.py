"""Serves one page over HTTP to a bounded number of scrapers.

The server in prometheus_client starts a thread for each connection, with no limit or timeout.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus

import structlog

from evrun.errors import Unavailable
from evrun.wire.addresses import host_and_port

MOST_SCRAPERS = 16  # that have yet to ask, and as many again that are being answered
_MOST_REQUEST_BYTES = 16 << 10
_SCRAPE_SECONDS = 10
_PAUSE_SECONDS = 0.005  # after each connection and each part of a request, so a flood costs little

_Page = Callable[[], Awaitable[bytes]]

_log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serving_page(address: str, page: _Page) -> AsyncIterator[str]:
    """Gives the address with the port that was chosen for port 0."""
    host, port = host_and_port(address, "--metrics")
    try:
        family, *_, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        is_dual = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        listener = socket.create_server(where, family=family, dualstack_ipv6=is_dual)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise Unavailable(f"cannot serve metrics on {address}: {reason}") from None
    with listener:
        listener.setblocking(False)
        accepting = asyncio.create_task(_Scrapers(page).accept(listener))
        try:
            yield f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
        finally:
            accepting.cancel()
            await asyncio.wait([accepting])


class _Scrapers:
    def __init__(self, page: _Page) -> None:
        self._page = page
        self._loop = asyncio.get_running_loop()
        self._asking: dict[socket.socket, asyncio.Task[None]] = {}  # the oldest first
        self._answering = 0

    async def accept(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                with contextlib.suppress(OSError):  # as when we have no descriptor to spare
                    scraper, _ = await self._loop.sock_accept(listener)
                    if len(self._asking) >= MOST_SCRAPERS:  # silent ones must not keep others out
                        self._asking.pop(next(iter(self._asking))).cancel()
                    self._asking[scraper] = tasks.create_task(self._serve(scraper))
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _serve(self, scraper: socket.socket) -> None:
        with scraper:
            try:
                async with asyncio.timeout(_SCRAPE_SECONDS):
                    await self._answer(scraper, await self._read_request(scraper))
            except OSError as error:
                _log.debug("scrape failed", reason=repr(error))
            except Exception:
                _log.exception("scrape failed unexpectedly")

    async def _read_request(self, scraper: socket.socket) -> bytes:
        request = b""
        try:
            while part := await self._loop.sock_recv(scraper, _MOST_REQUEST_BYTES - len(request)):
                request += part
                if _is_whole(request) or len(request) == _MOST_REQUEST_BYTES:
                    return request
                await asyncio.sleep(_PAUSE_SECONDS)
            raise ConnectionError("it hung up")
        finally:
            self._asking.pop(scraper, None)

    async def _answer(self, scraper: socket.socket, request: bytes) -> None:
        if not _is_whole(request):
            await self._send(scraper, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        elif not request.startswith(b"GET "):
            await self._send(scraper, HTTPStatus.METHOD_NOT_ALLOWED)
        elif self._answering >= MOST_SCRAPERS:
            busy = f"metrics: {MOST_SCRAPERS} scrapers are being answered already\n"
            await self._send(scraper, HTTPStatus.SERVICE_UNAVAILABLE, busy.encode())
        else:
            self._answering += 1
            try:
                await self._send(scraper, HTTPStatus.OK, await self._page())
            finally:
                self._answering -= 1

    async def _send(self, scraper: socket.socket, status: HTTPStatus, body: bytes = b"") -> None:
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nAllow: GET\r\nConnection: close\r\n"
            "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
            f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        for part in (head.encode(), body):  # apart, so that scrapers share one copy of the page
            await self._loop.sock_sendall(scraper, part)


def _is_whole(request: bytes) -> bool:
    return b"\n\r\n" in request or b"\n\n" in request
