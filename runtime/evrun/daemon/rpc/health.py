"""The standard health service. It needs no credentials, and no limit applies to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from evrun.daemon.rpc.servicer import SERVICE_NAME

_Response = health_pb2.HealthCheckResponse


class Health:
    def __init__(self) -> None:
        self._servicer = health.aio.HealthServicer()
        self._changed = asyncio.Event()

    def changed(self) -> None:
        self._changed.set()

    @contextlib.asynccontextmanager
    async def serving(
        self, server: grpc.aio.Server, is_healthy: Callable[[], bool]
    ) -> AsyncIterator[None]:
        async def publish() -> None:
            for service in ("", SERVICE_NAME):
                state = _Response.SERVING if is_healthy() else _Response.NOT_SERVING
                await self._servicer.set(service, state)

        async def follow() -> None:
            while await self._changed.wait():
                self._changed.clear()
                await publish()

        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)
        await publish()
        following = asyncio.create_task(follow())
        try:
            yield
        finally:
            following.cancel()
