"""Puts the daemon together, runs it, and stops it in order."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable

import structlog

from evrun.daemon import polling
from evrun.daemon.executor.executor import Executor
from evrun.daemon.heap import managed_heap
from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.plans import PlanCache
from evrun.daemon.process_tuning import fit_descriptor_limit
from evrun.daemon.rpc.access import Access
from evrun.daemon.rpc.execute.calls import ExecuteCalls
from evrun.daemon.rpc.grpc_server import GrpcServer
from evrun.daemon.rpc.health import HealthService
from evrun.daemon.rpc.listeners import listening, require_safe_addresses
from evrun.daemon.rpc.services import methods
from evrun.daemon.session.serving import Sessions
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.settings import Settings, load_private_settings
from evrun.daemon.state import DaemonState, Health
from evrun.daemon.targets import attach_mla, running_executor
from evrun.daemon.telemetry.logs import JobLog, configure_logs
from evrun.daemon.telemetry.status import monitoring
from evrun.errors import Error
from evrun.wire.addresses import AUTO, claim_default_address
from evrun.wire.side_socket import socket_address

Reload = Callable[[], Settings]

_LAST_REPLY_SECONDS = 2
_SPARE_CONNECTIONS = 64  # beyond one for each session and each Execute call
_GIL_SECONDS = 0.0005  # the longest that the event loop waits for a busy thread
_NOTIFY_SECONDS = 1
_MAX_TEMP_FOLDER = 60  # a socket's whole path must fit in 107 bytes

_log = structlog.get_logger()


async def serve(settings: Settings, reload: Reload | None) -> None:
    """Runs the daemon until SIGINT or SIGTERM. With `reload`, SIGHUP reads its cameras again."""
    stop, manager = _stop_on_signals(), ServiceManager()
    async with contextlib.AsyncExitStack() as stack:
        if await _start(settings, stack, stop, reload):
            manager.notify("READY=1")
            await stop.wait()
            manager.notify("STOPPING=1")


async def serve_owner(owner_fd: int) -> None:
    """Runs a private daemon, until the socket of the program that started it closes.

    That program is sent the daemon's address, or the reason why it has none.
    """
    stop = _stop_on_signals()  # before there is a folder to leave behind
    loop = asyncio.get_running_loop()
    with socket.socket(fileno=owner_fd) as owner, _private_folder() as folder:

        def tell(line: str) -> None:
            with contextlib.suppress(OSError):  # it has gone already
                owner.sendall(line.encode() + b"\n")

        def on_hang_up() -> None:
            loop.remove_reader(owner)
            stop.set()

        loop.add_reader(owner, on_hang_up)
        try:
            settings = load_private_settings(os.environ)
            configure_logs(settings.log_level)
            listen = (f"unix:{folder}/evrun.sock",)
            settings = dataclasses.replace(settings, listen=listen, is_private=True)
            async with contextlib.AsyncExitStack() as stack:
                if addresses := await _start(settings, stack, stop):
                    tell(addresses[0])
                    await stop.wait()
        except Error as error:
            tell(str(error))
        finally:
            loop.remove_reader(owner)


async def _start(
    settings: Settings,
    stack: contextlib.AsyncExitStack,
    stop: asyncio.Event,
    reload: Reload | None = None,
) -> list[str]:
    """Serves until `stack` closes. Returns the addresses, or none if `stop` came first."""
    polling.poll_for(settings.poll_microseconds / 1e6)
    starting = asyncio.create_task(stack.enter_async_context(serving(settings, reload)))
    stopping = asyncio.create_task(stop.wait())
    await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    starting.cancel()
    await asyncio.wait([starting])
    # A terminal's Ctrl-C also kills a firmware that is too young to ignore it.
    if starting.cancelled() or (stop.is_set() and isinstance(starting.exception(), Error)):
        return []
    return starting.result()


@contextlib.asynccontextmanager
async def serving(settings: Settings, reload: Reload | None = None) -> AsyncIterator[list[str]]:
    """Serves until the block ends, and then drains. Gives the addresses that it listens on."""
    settings = dataclasses.replace(
        settings,
        listen=tuple(
            claim_default_address() if a == AUTO else a for a in settings.listen or [AUTO]
        ),
        limits=fit_descriptor_limit(settings.limits),
    )
    hung_up = asyncio.Event()
    if reload:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    access = Access(settings)
    require_safe_addresses(settings, access)
    sys.setswitchinterval(_GIL_SECONDS)

    health, job_log = Health(), JobLog(log_successes=settings.log_level == "debug")
    async with contextlib.AsyncExitStack() as stack:
        # asyncio closes that descriptor first, so a signal at the last moment would log an error.
        stack.callback(signal.set_wakeup_fd, -1)
        executor = await stack.enter_async_context(
            running_executor(settings, health, job_log.finished)
        )
        models = await attach_mla(executor, settings)
        plans = PlanCache(executor, settings.limits.graph_steps, models)
        state = DaemonState(settings.limits, health, executor, plans, job_log.refused, models)
        side_socket = SideSocket()
        sessions = Sessions(state, side_socket)
        execute_calls = ExecuteCalls(state, settings.keepalive_seconds)
        pipelines = Registry(state, side_socket, on_soft=settings.pipeline_ev74 == "soft")
        pipelines.load(settings.catalog)
        status = await stack.enter_async_context(monitoring(state, sessions, pipelines, job_log))

        health_service = HealthService(health)
        server = GrpcServer(
            methods(state, sessions, execute_calls, pipelines, health_service, status.serialized),
            access,
            state.turns,
            settings.keepalive_seconds,
            settings.limits.sessions + settings.limits.execute_calls + _SPARE_CONNECTIONS,
        )
        listeners = [stack.enter_context(listening(address)) for address in settings.listen]
        bound = [listener.address for listener in listeners]
        stack.enter_context(side_socket.listening(bound))
        metrics_address = None
        if settings.metrics:
            from evrun.daemon.telemetry.metrics import Metrics  # slow to load, and seldom wanted

            job_log.metrics = metrics = Metrics(status)
            metrics_address = await stack.enter_async_context(metrics.serving(settings.metrics))
        page = None
        if settings.web:
            from evrun.daemon.web_page import web_page

            page = stack.enter_context(web_page(settings, access, server))
        stack.enter_context(managed_heap(executor.allocator))
        server.start(each for listener in listeners for each in listener.sockets)
        stack.push_async_callback(server.stop, _LAST_REPLY_SECONDS)
        stack.callback(health_service.close)
        stack.push_async_callback(pipelines.processes.stop)
        stack.callback(pipelines.close)
        if page:
            await stack.enter_async_context(page.serving())
        if reload:
            reloading = _reload_when(hung_up, reload, settings, access, pipelines)
            stack.callback(asyncio.create_task(reloading).cancel)
        device = status.snapshot().devices[0]
        _log.info(
            "serving",
            listen=bound,
            metrics=metrics_address,
            web=page.url if page else None,
            tls=access.tls is not None,
            restricted=access.is_restricted,
            device=device.name,
            isa=device.isa,
            workers=device.workers,
        )
        if page:
            page.print_link()
        yield bound

        health.start_draining()
        sessions.finish_all()
        _log.info("draining", jobs=len(executor.jobs))
        await _drain(executor, execute_calls, pipelines, settings.drain_seconds)


async def _reload_when(
    hung_up: asyncio.Event, reload: Reload, settings: Settings, access: Access, pipelines: Registry
) -> None:
    """Only the cameras and the pipelines change. A file with a mistake changes nothing."""
    while await hung_up.wait():
        hung_up.clear()
        try:
            catalog = (await asyncio.to_thread(reload)).catalog
            require_safe_addresses(dataclasses.replace(settings, catalog=catalog), access)
            pipelines.load(catalog)
        except Error as error:
            _log.error("settings not reloaded", reason=str(error))
        else:
            _log.info("reloaded", cameras=len(catalog.cameras), pipelines=len(catalog.pipelines))


async def _drain(
    executor: Executor, execute_calls: ExecuteCalls, pipelines: Registry, seconds: float
) -> None:
    """Lets accepted work finish, for at most `seconds` or until a second signal."""

    async def finished() -> None:
        await pipelines.drain()
        await execute_calls.drained()
        await executor.timeline.drained()

    ends = [asyncio.create_task(end) for end in (finished(), _stop_on_signals().wait())]
    await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for end in ends:
        end.cancel()
    await executor.stop()


def _stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    parent = tempfile.gettempdir()
    fits = len(parent.encode()) <= _MAX_TEMP_FOLDER
    return tempfile.TemporaryDirectory(prefix="evrun-", dir=parent if fits else "/tmp")


class ServiceManager:
    """Tells a service manager such as systemd when the daemon serves, and when it stops."""

    def __init__(self) -> None:
        # Removed, so that no child can speak for the daemon.
        self._path = os.environ.pop("NOTIFY_SOCKET", "")

    def notify(self, state: str) -> None:
        """A manager that cannot be reached is no reason to stop serving, or to skip the drain."""
        if not self._path:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(_NOTIFY_SECONDS)
                sender.sendto(state.encode(), socket_address(self._path))
        except OSError as error:
            _log.warning("service manager not notified", socket=self._path, reason=str(error))
