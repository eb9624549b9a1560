"""Starts the daemon, and stops it in order."""

import asyncio
import contextlib
import resource
import signal
from collections.abc import AsyncIterator

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from evrun.service.listeners import default_addresses, listening, require_safe
from evrun.service.runtime import Runtime
from evrun.service.servicer import SERVICE_NAME, Servicer
from evrun.service.settings import Settings
from evrun.wire.transport import SERVER_OPTIONS

_DRAIN_SECONDS = 10
_LAST_REPLY_SECONDS = 2

_log = structlog.get_logger()


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def serve(settings: Settings) -> None:
    stop = stop_on_signals()
    async with serving(settings):
        await stop.wait()


@contextlib.asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[list[str]]:
    """Serves until the block ends, and then drains. Gives the addresses that it listens on."""
    addresses = settings.listen or default_addresses()
    for address in addresses:
        require_safe(address, settings.insecure)
    _raise_descriptor_limit()

    runtime = Runtime(settings)
    servicer = Servicer(runtime)
    message_limit = ("grpc.max_receive_message_length", settings.limits.execute_message_bytes)
    server = grpc.aio.server(
        handlers=[servicer.handler()], options=[*SERVER_OPTIONS, message_limit]
    )
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        (SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runtime.stop)
        await runtime.start()
        bound = [stack.enter_context(listening(server, address)) for address in addresses]
        await server.start()
        stack.push_async_callback(server.stop, _LAST_REPLY_SECONDS)
        device = runtime.status().devices[0]
        _log.info(
            "serving", listen=bound, device=device.name, isa=device.isa, workers=device.workers
        )
        yield bound

        _log.info("draining", jobs=runtime.executor.jobs_in_flight)
        runtime.draining = True
        await checks.enter_graceful_shutdown()
        servicer.finish_sessions()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(runtime.executor.drained(), _DRAIN_SECONDS)
        await runtime.executor.stop()


def _raise_descriptor_limit() -> None:
    """Every buffer holds file descriptors, and the usual soft limit is only 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
