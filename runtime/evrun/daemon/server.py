"""Starts the daemon, and stops it in order."""

import asyncio
import contextlib
import dataclasses
import gc
import signal
import sys
from collections.abc import AsyncIterator
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from evrun.daemon import process_tuning as host
from evrun.daemon.readiness import ServiceManager
from evrun.daemon.rpc.access import Access
from evrun.daemon.rpc.health import Health
from evrun.daemon.rpc.listeners import listening, require_safe
from evrun.daemon.rpc.servicer import SERVICE_NAME, Reflection, Servicer
from evrun.daemon.runtime import Runtime
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.settings import Settings
from evrun.errors import InvalidRequest
from evrun.wire.addresses import AUTO, claim_default_address, host_and_port, is_loopback
from evrun.wire.grpc_options import server_options
from evrun.wire.session_stream import MAX_SESSION_MESSAGE

_LAST_REPLY_SECONDS = 2
_GIL_SECONDS = 0.0005  # the longest that the event loop waits for a busy thread

_log = structlog.get_logger()


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def serve(settings: Settings) -> None:
    stop, manager = stop_on_signals(), ServiceManager()
    async with serving(settings):
        manager.notify("READY=1")
        await stop.wait()
        manager.notify("STOPPING=1")


def require_safe_addresses(settings: Settings, access: Access) -> None:
    for address in settings.listen:
        require_safe(address, settings.insecure or access.suits_a_network)
    if settings.metrics:
        metrics_host, _ = host_and_port(settings.metrics, "--metrics")
        if not is_loopback(metrics_host) and not settings.insecure:
            raise InvalidRequest(
                "--metrics",
                f"{settings.metrics} is not a loopback address, and metrics have no access "
                "control; pass --insecure to allow that",
            )


@contextlib.asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[list[str]]:
    """Serves until the block ends, and then drains. Gives the addresses that it listens on."""
    settings = dataclasses.replace(
        settings,
        listen=tuple(
            claim_default_address() if a == AUTO else a for a in settings.listen or [AUTO]
        ),
        limits=host.fit_descriptor_limit(settings.limits),
    )
    access = Access(settings)
    require_safe_addresses(settings, access)
    host.keep_freed_memory()
    sys.setswitchinterval(_GIL_SECONDS)

    checks, side_socket = Health(), SideSocket()
    runtime = Runtime(settings, checks.changed)
    servicer = Servicer(runtime, access, side_socket, settings.keepalive_seconds)
    largest_message = max(settings.limits.execute_message_bytes, MAX_SESSION_MESSAGE)
    server = grpc.aio.server(
        handlers=[servicer.handler()],
        options=server_options(settings.keepalive_seconds, largest_message),
    )
    services = (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME)
    add_reflection: Any = reflection_pb2_grpc.add_ServerReflectionServicer_to_server
    add_reflection(Reflection(services, access), server)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runtime.stop)
        await runtime.start()
        await stack.enter_async_context(checks.serving(server, lambda: runtime.is_healthy))
        bound = [stack.enter_context(listening(server, a, access.tls)) for a in settings.listen]
        stack.enter_context(side_socket.listening(bound))
        metrics_address = None
        if settings.metrics:
            from evrun.daemon.telemetry.metrics import Metrics  # slow to load, and seldom wanted

            runtime.journal.counter = metrics = Metrics(servicer.status)
            metrics_address = await stack.enter_async_context(metrics.serving(settings.metrics))
        gc.freeze()  # so that a full collection need not pause every session to visit the modules
        await server.start()
        stack.push_async_callback(server.stop, _LAST_REPLY_SECONDS)
        device = servicer.status().devices[0]
        _log.info(
            "serving",
            listen=bound,
            metrics=metrics_address,
            tls=access.tls is not None,
            restricted=access.is_restricted,
            device=device.name,
            isa=device.isa,
            workers=device.workers,
        )
        yield bound

        runtime.draining = True
        checks.changed()
        servicer.finish_sessions()
        _log.info("draining", jobs=runtime.executor.jobs_in_flight)
        await _drain(runtime, servicer, settings.drain_seconds)


async def _drain(runtime: Runtime, servicer: Servicer, seconds: float) -> None:
    """A second signal ends the wait."""

    async def finished() -> None:
        await servicer.execute_traffic.ended()
        await runtime.executor.drained()

    ends = [asyncio.create_task(end) for end in (finished(), stop_on_signals().wait())]
    await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for end in ends:
        end.cancel()
    await runtime.executor.stop()
