"""The page's files and its two endpoints, and who may use them.

The token travels in a header or a message, and never in a cookie. So no other site, and no other
port of this host, can have a browser send it.
"""

import asyncio
import contextlib
import hmac
import json
import logging
import socket
import traceback
from importlib import resources
from pathlib import PurePath

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler

from evrun.errors import Error, FieldError
from evrun.web.connections import Connections
from evrun.web.daemon import Daemon
from evrun.web.feeds import Feeds
from evrun.web.page import Page
from evrun.wire.credentials import server_tls, token_digest
from evrun.wire.web_orders import WebOrders

_MOST_PAGES = 32
_MOST_REQUEST_BYTES = 16 << 10  # the longest token fits, with room to spare
_PING_SECONDS = 20
_UPLOAD_SECONDS = 120
_WRONG_TOKEN, _TOO_MANY_PAGES = 4401, 4429  # a WebSocket's close codes, as connection.js has them
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "evrun",
    "X-Content-Type-Options": "nosniff",
}


async def serve(link: socket.socket) -> None:
    """Returns once the browsers have gone, or the daemon has."""
    logging.getLogger("aiohttp").disabled = True  # or a stranger could fill the daemon's log
    reader, writer = await asyncio.open_unix_connection(sock=link)
    if not (line := await reader.readline()):
        return
    orders, connections = WebOrders(*json.loads(line)), Connections()
    runner = web.AppRunner(
        _Endpoints(orders, connections, writer).application(),
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        logger=logging.getLogger("aiohttp"),
    )
    await runner.setup()
    assert runner.server
    tls_files = [f"/proc/self/fd/{fd}" for fd in orders.tls_fds]
    tls = server_tls("http/1.1", *tls_files) if tls_files else None
    listeners = [socket.socket(fileno=fd) for fd in orders.listener_fds]
    ends = connections.serve(listeners, runner.server, tls), reader.read()
    done, _ = await asyncio.wait(map(asyncio.create_task, ends), return_when="FIRST_COMPLETED")
    with contextlib.suppress(ConnectionError):
        done.pop().result()


class _Endpoints:
    def __init__(
        self, orders: WebOrders, connections: Connections, refusals: asyncio.StreamWriter
    ) -> None:
        self._orders, self._connections, self._refusals = orders, connections, refusals
        self._daemon = Daemon(orders.daemon, orders.most_photograph_bytes)
        self._feeds = Feeds(self._daemon, orders.most_views)
        self._pages = 0
        self._uploading = asyncio.Lock()  # each takes a few times its size
        static = resources.files("evrun.web") / "static"
        self._files = {file.name: file.read_bytes() for file in static.iterdir()}

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_guard])
        application.on_response_prepare.append(_add_headers)
        application.router.add_get("/live", self._live)
        application.router.add_post("/photograph", self._photograph)
        application.router.add_get("/{name:[^/]*}", self._file)
        return application

    async def _file(self, request: web.Request) -> web.Response:
        """These are the same for every daemon, so they need no token."""
        if (name := request.match_info["name"] or "index.html") not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(name).suffix]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8")

    async def _live(self, request: web.Request) -> web.WebSocketResponse:
        """Its first message is the token."""
        websocket = web.WebSocketResponse(
            compress=False, max_msg_size=_MOST_REQUEST_BYTES, heartbeat=_PING_SECONDS
        )
        await websocket.prepare(request)
        if (first := await websocket.receive()).type is not WSMsgType.TEXT:
            await websocket.close()
        elif not self._admits(request, first.data):
            await websocket.close(code=_WRONG_TOKEN)
        elif self._pages == _MOST_PAGES:
            reason = f"The page is already open {_MOST_PAGES} times, which is the limit."
            await websocket.close(code=_TOO_MANY_PAGES, message=reason.encode())
        else:
            self._pages += 1
            try:
                with self._connections.signed_in(request):
                    await Page(websocket, self._feeds).serve()
            finally:
                self._pages -= 1
        return websocket

    async def _photograph(self, request: web.Request) -> web.Response:
        if not self._admits(
            request, request.headers.get("Authorization", "").removeprefix("Bearer")
        ):
            raise web.HTTPUnauthorized(text="the token is not this page's")
        if (size := request.content_length) is None:
            raise web.HTTPLengthRequired
        if size > (most := self._orders.most_photograph_bytes):
            rule = f"photograph: must have at most {most} bytes, got {size}"
            raise web.HTTPRequestEntityTooLarge(most, size, text=rule)
        with self._connections.signed_in(request):
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS), self._uploading:
                    pipeline = request.query.get("pipeline", "")
                    found = await self._daemon.apply(pipeline, request.content.read)
            except FieldError as error:
                raise web.HTTPBadRequest(text=str(error)) from None
            except Error as error:
                raise web.HTTPServiceUnavailable(text=str(error)) from None
            except TimeoutError:
                raise web.HTTPRequestTimeout(text=f"it took over {_UPLOAD_SECONDS} s") from None
        return web.Response(body=found, content_type="application/octet-stream")

    def _admits(self, request: web.Request, token: str) -> bool:
        if hmac.compare_digest(token_digest(token).hex(), self._orders.token_digest):
            return True
        if not self._refusals.transport.get_write_buffer_size():
            self._refusals.write(f"{request.remote}\n".encode())
        return False


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turns away other sites' requests. Only our own faults reach the daemon's log."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        raise web.HTTPForbidden(text="only the live page itself may ask for this")
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        traceback.print_exc()
        raise


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
