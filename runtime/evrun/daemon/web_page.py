"""Listens for browsers, and runs the live page's process for as long as one is connected."""

import asyncio
import contextlib
import importlib.util
import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import structlog

from evrun import memfd
from evrun.backoff import Backoff
from evrun.daemon.pipelines.processes import spawn
from evrun.daemon.rpc.access import Access
from evrun.daemon.rpc.grpc_server import GrpcServer
from evrun.daemon.rpc.link import Link
from evrun.daemon.rpc.listeners import Listener, listening
from evrun.daemon.settings import Settings
from evrun.errors import Error, Unsupported
from evrun.wire.addresses import claim_private_folder, host_and_port
from evrun.wire.credentials import read_token, token_digest
from evrun.wire.web_orders import WebOrders

_MOST_PHOTOGRAPH_BYTES = 32 << 20
_PIPELINE_BYTES = 32 << 10  # that travel with a photograph
_LONGEST_BACKOFF_SECONDS = 10

_log = structlog.get_logger()


@contextlib.contextmanager
def web_page(settings: Settings, access: Access, server: GrpcServer) -> Iterator["WebPage"]:
    assert settings.web
    if not importlib.util.find_spec("aiohttp"):
        raise Unsupported("--web", "the live page needs aiohttp: pip install 'evrun[web]'")
    with listening(settings.web) as listener, contextlib.ExitStack() as copies:
        paths = filter(None, (settings.tls_cert, settings.tls_key, settings.tls_client_ca))
        tls_fds = [copies.enter_context(_copy_of(path)) for path in paths]
        yield WebPage(settings, access, server, listener, tls_fds)


class WebPage:
    def __init__(
        self,
        settings: Settings,
        access: Access,
        server: GrpcServer,
        listener: Listener,
        tls_fds: list[int],
    ) -> None:
        self._access, self._server, self._listeners = access, server, listener.sockets
        host, port = host_and_port(listener.address)
        place = f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else listener.address
        self.url = f"{'https' if tls_fds else 'http'}://{place}/"
        self._own_token = None if settings.token else _lasting_token(str(settings.web))
        room = max(settings.limits.execute_message_bytes - _PIPELINE_BYTES, 0)
        self._orders = WebOrders(
            daemon="",
            listener_fds=[each.fileno() for each in listener.sockets],
            tls_fds=tls_fds,
            token_digest=token_digest(settings.token or str(self._own_token)).hex(),
            most_views=max(settings.limits.watchers // 4, 1),  # the rest are for programs
            most_photograph_bytes=min(_MOST_PHOTOGRAPH_BYTES, room),
        )

    def print_link(self) -> None:
        """It goes to standard output, so that the log holds no secret."""
        rest = f"#token={self._own_token}" if self._own_token else " and needs the daemon's token"
        with contextlib.suppress(OSError):
            os.write(1, f"The live page is at {self.url}{rest}\n".encode())

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_serving())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _keep_serving(self) -> None:
        backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        while True:
            await _until_one_is_readable(self._listeners)
            try:
                status = await self._run_process()
            except OSError as error:
                _log.error("web process failed", cause=error.strerror)
            else:
                if not status:
                    backoff.reset()
                    continue
                _log.error("web process failed", cause=f"exit status {status}")
            await asyncio.sleep(backoff.seconds())

    async def _run_process(self) -> int:
        """Gives its exit status, which is 0 once the last browser has gone."""
        loop, name = asyncio.get_running_loop(), f"evrun-web-{secrets.token_hex(8)}"
        orders = self._orders._replace(daemon=f"unix-abstract:{name}")
        with socket.create_server(f"\0{name}", family=socket.AF_UNIX) as own:
            own.setblocking(False)
            fds = [*orders.listener_fds, *orders.tls_fds]
            child, link = await asyncio.to_thread(spawn, "evrun.web", pass_fds=fds)
            _log.debug("web process started", peer=f"pid {child.pid}")
            loop.add_reader(own, self._accept_from, own, child.pid)
            try:
                await self._instruct(link, orders)
            finally:
                loop.remove_reader(own)
                child.kill()  # one that is already exiting keeps its own status
                status = await asyncio.to_thread(child.wait)
        return status

    async def _instruct(self, link: socket.socket, orders: WebOrders) -> None:
        """Returns when the process has ended."""
        reader, writer = await asyncio.open_unix_connection(sock=link)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(json.dumps(orders).encode() + b"\n")
            async for peer in reader:
                self._access.log_refusal(peer.decode().strip(), "the live page's token is wrong")

    def _accept_from(self, own: socket.socket, pid: int) -> None:
        """Any user can reach an abstract socket, so the kernel must say that it is the child."""
        with contextlib.suppress(OSError):
            link = Link(own.accept()[0], None)
            if link.peer.pid == pid:
                link.is_own = True
                self._server.take(link)
            else:
                link.close()


async def _until_one_is_readable(listeners: Sequence[socket.socket]) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    for listener in listeners:
        loop.add_reader(listener, readable.set)
    try:
        await readable.wait()
    finally:
        for listener in listeners:
            loop.remove_reader(listener)


@contextlib.contextmanager
def _copy_of(path: Path) -> Iterator[int]:
    """The process starts later, when the file may have changed or gone."""
    with open(memfd.create("evrun-tls"), "wb", buffering=0) as copy:
        copy.write(path.read_bytes())
        yield copy.fileno()


def _lasting_token(address: str) -> str:
    """A random one. It is kept for the next daemon on that port, so that open pages go on."""
    token, port = secrets.token_urlsafe(24), host_and_port(address)[1]
    if not port:
        return token
    try:
        path = claim_private_folder() / f"web-{port}.token"
        with contextlib.suppress(Error):
            return read_token(path, "")
        path.touch(0o600)
        path.write_text(token)
    except (Error, OSError) as error:
        _log.warning("web token not kept", reason=str(error))
    return token
