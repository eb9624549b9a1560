"""Makes calls of bytes on a session's gRPC channel, beside the session itself."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from evrun.errors import Error, Unavailable
from evrun.v1 import session_pb2
from evrun.wire.errors import decode_error

_DETAILS = "grpc-status-details-bin"


class GrpcDuplex:
    """One task may read while another writes. Cancelling the reader ends the call."""

    def __init__(self, call: Any, address: str) -> None:
        self._call, self._address = call, address

    async def write(self, message: bytes) -> bool:
        # If the daemon has just ended the call, grpcio's own `write` replaces its status with
        # "Internal error from Core", and drops the responses that have yet to be read.
        try:
            if self._call and not self._call.done():
                await self._call.wait_for_connection()
                await self._call._cython_call.send_serialized_message(message)
                return True
        except (grpc.RpcError, grpc.aio.InternalError):
            pass
        except asyncio.CancelledError:
            if _is_cancelling():
                raise
        return False

    async def read(self) -> bytes | None:
        message = await _explained(self._call.read(), self._address)
        return None if message is grpc.aio.EOF else message

    async def first(self) -> bytes:
        if (message := await self.read()) is None:
            raise Unavailable(f"the daemon at {self._address} ended the call")
        return message

    def close(self) -> None:
        self._call.cancel()
        self._call = None  # gRPC keeps the connection open while anything refers to a call


class GrpcCalls:
    def __init__(self, channel: Any, metadata: Any, address: str) -> None:
        self._channel, self._metadata, self._address = channel, metadata, address

    async def ask(self, method: str, request: bytes) -> bytes:
        response: bytes = await _explained(
            self._start("unary_unary", method, request), self._address
        )
        return response

    @contextlib.contextmanager
    def open(self, method: str) -> Iterator[GrpcDuplex]:
        duplex = GrpcDuplex(self._start("stream_stream", method), self._address)
        with contextlib.closing(duplex):
            yield duplex

    def _start(self, kind: str, method: str, *request: bytes) -> Any:
        try:
            return getattr(self._channel, kind)(method)(*request, metadata=self._metadata)
        except grpc.aio.UsageError:
            raise Unavailable(f"the session with {self._address} has ended") from None


async def _explained(step: Any, address: str) -> Any:
    try:
        return await step
    except grpc.aio.AioRpcError as error:
        failure = _error_in(error, address)
    except asyncio.CancelledError:
        if _is_cancelling():
            raise
        failure = Unavailable(f"the session with {address} has ended")  # which cancels its calls
    finally:
        del step
    raise failure  # with no context, which would keep the call alive


def _error_in(error: grpc.aio.AioRpcError, address: str) -> Error:
    """Only the daemon's own errors have details. The rest are gRPC's, or a proxy's."""
    if not (packed := dict(tuple(error.trailing_metadata() or ())).get(_DETAILS)):
        cause = (error.details() or "").rpartition(": ")[2]
        return Unavailable(f"the connection to {address} was lost: {cause}")
    status, bad = status_pb2.Status.FromString(packed), error_details_pb2.BadRequest()
    has_field = status.details and status.details[0].Unpack(bad) and bad.field_violations
    field = bad.field_violations[0].field if has_field else ""
    return decode_error(session_pb2.Error(code=status.code, message=status.message, field=field))


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
