"""evrun.v1.RuntimeService, and reflection."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
import structlog
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_reflection.v1alpha import reflection
from grpc_status import rpc_status

from evrun.daemon.executor.job import Tenant
from evrun.daemon.memory.allocator import Account
from evrun.daemon.process_tuning import HeapTrimmer
from evrun.daemon.rpc.access import Access, Context, is_local
from evrun.daemon.rpc.execute import execute
from evrun.daemon.rpc.execute_traffic import ExecuteTraffic
from evrun.daemon.rpc.parsing import parse_execute_request
from evrun.daemon.rpc.session_stream import converse
from evrun.daemon.runtime import Runtime
from evrun.daemon.session.session import Session
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.telemetry.status import report
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, ResourceExhausted
from evrun.v1 import runtime_pb2
from evrun.wire.convert import encode
from evrun.wire.errors import encode_error
from evrun.wire.status import Status

SERVICE_NAME = runtime_pb2.DESCRIPTOR.services_by_name["RuntimeService"].full_name

_EXECUTE_SLOTS = 4

_log = structlog.get_logger()


class Servicer:
    def __init__(
        self, runtime: Runtime, access: Access, side_socket: SideSocket, transfer_seconds: float
    ) -> None:
        self.execute_traffic = ExecuteTraffic()
        self._runtime = runtime
        self._access = access
        self._side_socket = side_socket
        self._transfer_seconds = transfer_seconds
        self._execute_slots = asyncio.Semaphore(_EXECUTE_SLOTS)
        self._execute_calls = 0
        account = Account(runtime.limits.session_memory_bytes)
        self._execute_tenant = Tenant("execute", account, is_one_client=False)
        self._sessions: dict[Session, None] = {}
        self._heap = HeapTrimmer()
        self._session_numbers = itertools.count(1)

    def handler(self) -> grpc.GenericRpcHandler:
        """Each is registered as a stream, so that a call is admitted before its request is read.
        Clients see no difference."""
        methods: dict[str, Any] = {
            "Execute": self._execute,
            "Session": self._session,
            "GetStatus": self._get_status,
        }
        handlers: dict[str, Any] = {
            name: grpc.stream_stream_rpc_method_handler(
                method, response_serializer=lambda message: message.SerializeToString()
            )
            for name, method in methods.items()
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    def status(self) -> Status:
        return report(self._runtime, tuple(session.status() for session in self._sessions))

    def finish_sessions(self) -> None:
        for session in self._sessions:
            session.finish()

    async def _get_status(self, _: object, context: Context) -> None:
        async with _guarded(context, self._access):
            await context.write(encode(self.status(), runtime_pb2.GetStatusResponse()))

    async def _execute(self, _: object, context: Context) -> None:
        async with _guarded(context, self._access), self._execute_slot():
            async with self._transferring("request"):
                data = await context.read()
            if data is grpc.aio.EOF:
                raise InvalidRequest("request", "is required")
            message, inputs = parse_execute_request(data)
            with self.execute_traffic.answering():
                response = await execute(self._runtime, self._execute_tenant, message, inputs)
                async with self._transferring("response"):
                    await context.write(response)

    @contextlib.asynccontextmanager
    async def _execute_slot(self) -> AsyncIterator[None]:
        self.execute_traffic.note_arrival()
        self._runtime.require_serving()
        if self._execute_calls >= (limit := self._runtime.limits.execute_calls):
            raise ResourceExhausted(f"execute_calls: {limit} are already running or waiting")
        self._execute_calls += 1
        try:
            async with self._execute_slots:
                yield
        finally:
            self._execute_calls -= 1

    @contextlib.asynccontextmanager
    async def _transferring(self, what: str) -> AsyncIterator[None]:
        """A stalled caller must not keep its slot."""
        try:
            async with asyncio.timeout(self._transfer_seconds):
                yield
        except TimeoutError:
            raise DeadlineExceeded(
                f"keepalive_seconds: the {what} took over {self._transfer_seconds:g} s to travel"
            ) from None

    async def _session(self, _: object, context: Context) -> None:
        async with _guarded(context, self._access):
            self._runtime.require_serving()
            if len(self._sessions) >= (limit := self._runtime.limits.sessions):
                raise ResourceExhausted(f"sessions: the daemon already serves {limit}")
            name = f"s{next(self._session_numbers)}"
            with self._side_socket.channel(is_local(context)) as side:
                session = Session(self._runtime, name, side)
                self._sessions[session] = None
                _log.info("session opened", session=name, peer=context.peer())
                try:
                    await converse(session, context)
                finally:
                    del self._sessions[session]
                    session.close()
                    self._heap.trim_soon()
                    _log.info("session closed", session=name, expelled=bool(session.expelled))
            if session.expelled:
                raise session.expelled
            self._runtime.require_serving()


class Reflection(reflection.aio.ReflectionServicer):
    def __init__(self, services: Sequence[str], access: Access) -> None:
        super().__init__(services)
        self._access = access

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        async with _guarded(context, self._access):
            pass
        async for response in super().ServerReflectionInfo(requests, context):  # type: ignore[attr-defined]
            yield response


@contextlib.asynccontextmanager
async def _guarded(context: Context, access: Access) -> AsyncIterator[None]:
    """Checks access, and is the one place where an exception becomes a status. Only our own
    errors' text gets out."""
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
