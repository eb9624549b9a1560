"""evrun.v1.RuntimeService."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import Any

import grpc
import structlog
from google.protobuf.message import DecodeError

from evrun.errors import Error, InvalidRequest, ResourceExhausted
from evrun.memory.allocator import Account
from evrun.service.execute import execute
from evrun.service.runtime import Runtime
from evrun.service.session import Session
from evrun.v1 import runtime_pb2, session_pb2
from evrun.wire.convert import encode
from evrun.wire.errors import to_status

SERVICE_NAME = runtime_pb2.DESCRIPTOR.services_by_name["RuntimeService"].full_name

_EXECUTE_SLOTS = 4

Context = grpc.aio.ServicerContext[Any, Any]

_log = structlog.get_logger()


class Servicer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._execute_slots = asyncio.Semaphore(_EXECUTE_SLOTS)
        self._execute_account = Account(runtime.limits.session_memory_bytes)
        self._sessions: set[Session] = set()
        self._session_numbers = itertools.count(1)

    def handler(self) -> grpc.GenericRpcHandler:
        handlers: dict[str, Any] = {
            # Registered as a stream, so that a call is admitted before its request is read.
            "Execute": grpc.stream_unary_rpc_method_handler(
                self._execute,
                runtime_pb2.ExecuteRequest.FromString,
                runtime_pb2.ExecuteResponse.SerializeToString,
            ),
            "Session": grpc.stream_stream_rpc_method_handler(
                self._session,
                session_pb2.SessionRequest.FromString,
                session_pb2.SessionResponse.SerializeToString,
            ),
            "GetStatus": grpc.unary_unary_rpc_method_handler(
                self._get_status,
                runtime_pb2.GetStatusRequest.FromString,
                runtime_pb2.GetStatusResponse.SerializeToString,
            ),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)

    def finish_sessions(self) -> None:
        for session in self._sessions:
            session.finish()

    async def _get_status(self, _: object, context: Context) -> runtime_pb2.GetStatusResponse:
        async with _errors_as_status(context):
            return encode(self._runtime.status(), runtime_pb2.GetStatusResponse())

    async def _execute(self, _: object, context: Context) -> runtime_pb2.ExecuteResponse:
        async with _errors_as_status(context), self._execute_slots:
            message = await context.read()
            if message is grpc.aio.EOF:
                raise InvalidRequest("request", "is required")
            return await execute(self._runtime, self._execute_account, message)

    async def _session(self, _: object, context: Context) -> None:
        async with _errors_as_status(context):
            self._runtime.require_serving()
            if len(self._sessions) >= (limit := self._runtime.limits.sessions):
                raise ResourceExhausted(f"sessions: the daemon already serves {limit}")
            name = f"s{next(self._session_numbers)}"
            session = Session(self._runtime, name)
            self._sessions.add(session)
            _log.info("session opened", session=name)
            try:
                await _converse(session, context)
            finally:
                self._sessions.remove(session)
                session.close()
                _log.info("session closed", session=name)
            self._runtime.require_serving()


async def _converse(session: Session, context: Context) -> None:
    """One task reads the stream and one writes it: gRPC allows no more."""

    async def read() -> None:
        while (message := await context.read()) is not grpc.aio.EOF:
            for command in message.commands:
                if command.HasField("close"):
                    return
                await session.receive(command)
        session.finish()
        await asyncio.Future()  # the writer ends the conversation

    async def write() -> None:
        await context.write(session_pb2.SessionResponse(welcome=session.welcome()))
        while await session.outbox.wait():
            response = session_pb2.SessionResponse()
            session.outbox.take(response.replies)
            await context.write(response)

    tasks = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


@contextlib.asynccontextmanager
async def _errors_as_status(context: Context) -> AsyncIterator[None]:
    """The one place where an exception becomes a status. Only our own errors' text gets out."""
    try:
        yield
    except Error as error:
        await context.abort_with_status(to_status(error))
    except DecodeError:
        await context.abort_with_status(to_status(InvalidRequest("", "the message is not valid")))
    except grpc.aio.BaseError:
        raise  # the client has gone
    except Exception:
        _log.exception("call failed unexpectedly")
        await context.abort_with_status(to_status(Error("the daemon failed; see its log")))
