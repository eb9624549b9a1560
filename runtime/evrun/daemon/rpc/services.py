"""The daemon's gRPC services: evrun.v1.RuntimeService, and the standard health and reflection."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
import structlog
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from grpc_status import rpc_status

from evrun.daemon.rpc.access import Access, Context, is_local
from evrun.daemon.rpc.execute import ExecuteCalls
from evrun.daemon.session.serving import Sessions
from evrun.daemon.state import Health
from evrun.errors import Error, InvalidRequest, ResourceExhausted
from evrun.v1 import runtime_pb2
from evrun.wire.errors import encode_error
from evrun.wire.identity import identity_in
from evrun.wire.session_stream import MAX_SESSION_MESSAGE

_SERVICE_NAME = runtime_pb2.DESCRIPTOR.services_by_name["RuntimeService"].full_name

_log = structlog.get_logger()


def add_runtime_service(
    server: grpc.aio.Server,
    access: Access,
    sessions: Sessions,
    execute_calls: ExecuteCalls,
    status: Callable[[], Awaitable[bytes]],
) -> None:
    """Adds it with its reflection. Both check each caller's credentials."""

    def handler(method: Callable[[Context], Any]) -> Any:
        async def guarded(_: object, context: Context) -> None:
            async with _guarded(context, access):
                await method(context)

        # As a stream, a call can be refused before its request is read. Clients see no difference.
        return grpc.stream_stream_rpc_method_handler(
            guarded,
            response_serializer=lambda m: m if isinstance(m, bytes) else m.SerializeToString(),
        )

    async def get_status(context: Context) -> None:
        await context.write(await status())

    handlers = {
        "Execute": handler(execute_calls.serve),
        "Session": handler(lambda context: sessions.serve(_GrpcTransport(context))),
        "GetStatus": handler(get_status),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE_NAME, handlers)])
    add_reflection: Any = reflection_pb2_grpc.add_ServerReflectionServicer_to_server
    add_reflection(_GuardedReflection(access), server)


class _GrpcTransport:
    """Carries a session over its call's stream."""

    def __init__(self, context: Context) -> None:
        self.peer = context.peer()
        self.is_local = is_local(context)
        self.identity = identity_in(dict(context.invocation_metadata() or ()))  # type: ignore[arg-type]
        self.send = context.write
        self._context = context
        self._message = io.BytesIO()

    async def next_message(self) -> bool:
        data = await self._context.read()
        if data is grpc.aio.EOF:
            return False
        if len(data) > MAX_SESSION_MESSAGE:
            raise ResourceExhausted(
                f"a session's message has at most {MAX_SESSION_MESSAGE} bytes, got {len(data)}; "
                "send a large payload in pieces"
            )
        self._message = io.BytesIO(data)
        return True

    async def read(self, size: int) -> bytes:
        return self._message.read(size)


@contextlib.asynccontextmanager
async def health_service(server: grpc.aio.Server, state: Health) -> AsyncIterator[None]:
    """Serves the standard health check, which needs no credentials and has no limit."""
    servicer, response = health.aio.HealthServicer(), health_pb2.HealthCheckResponse

    async def publish() -> None:
        while True:
            state.changed.clear()
            status = response.SERVING if state.is_healthy else response.NOT_SERVING
            for name in ("", _SERVICE_NAME):
                await servicer.set(name, status)
            await state.changed.wait()

    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    publishing = asyncio.create_task(publish())  # it first runs before any call can
    try:
        yield
    finally:
        publishing.cancel()


class _GuardedReflection(reflection.aio.ReflectionServicer):
    def __init__(self, access: Access) -> None:
        super().__init__((_SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME))
        self._access = access

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        async with _guarded(context, self._access):
            pass
        async for response in super().ServerReflectionInfo(requests, context):  # type: ignore[attr-defined]
            yield response


@contextlib.asynccontextmanager
async def _guarded(context: Context, access: Access) -> AsyncIterator[None]:
    """Checks access, and turns an exception into a status. Only our own errors' text gets out."""
    try:
        access.check(context)
        yield
    except Error as error:
        await context.abort_with_status(_to_status(error))
    except DecodeError:
        await context.abort_with_status(_to_status(InvalidRequest("", "the message is not valid")))
    except grpc.aio.BaseError:
        raise asyncio.CancelledError from None  # the client has gone
    except Exception:
        _log.exception("call failed unexpectedly")
        await context.abort_with_status(_to_status(Error("the daemon failed; see its log")))


def _to_status(error: Error) -> Any:
    """A status for `abort_with_status`."""
    encoded = encode_error(error)
    status = status_pb2.Status(code=encoded.code, message=encoded.message)
    if encoded.field:
        details = error_details_pb2.BadRequest()
        details.field_violations.add(field=encoded.field, description=encoded.message)
        status.details.add().Pack(details)
    return rpc_status.to_status(status)
