"""Maps exceptions to gRPC statuses and session replies, and back."""

from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from evrun import errors
from evrun.v1 import session_pb2

# A status travels in a header, and an oversized header would replace its code.
_MAX_MESSAGE = 1000

_CODES: dict[type[errors.Error], grpc.StatusCode] = {
    errors.InvalidRequest: grpc.StatusCode.INVALID_ARGUMENT,
    errors.Unsupported: grpc.StatusCode.UNIMPLEMENTED,
    errors.ResourceExhausted: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.DeviceFault: grpc.StatusCode.ABORTED,
    errors.DeadlineExceeded: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.Cancelled: grpc.StatusCode.CANCELLED,
    errors.Error: grpc.StatusCode.INTERNAL,
}
_CLASSES = {code.value[0]: cls for cls, code in _CODES.items()}


def wire_text(text: str) -> str:
    """As much of it as a message may carry."""
    return text[:_MAX_MESSAGE].encode(errors="replace").decode()


def encode_error(error: errors.Error) -> session_pb2.Error:
    code = next(code for cls, code in _CODES.items() if isinstance(error, cls))
    field = error.field if isinstance(error, errors.FieldError) else ""
    return session_pb2.Error(
        code=code.value[0], message=wire_text(str(error)), field=wire_text(field)
    )


def decode_error(message: session_pb2.Error) -> errors.Error:
    cls = _CLASSES.get(message.code, errors.Error)
    if issubclass(cls, errors.FieldError):
        return cls(message.field, message.message.removeprefix(f"{message.field}: "))
    return cls(message.message)


def to_status(error: errors.Error) -> Any:
    """A status for `abort_with_status`."""
    encoded = encode_error(error)
    status = status_pb2.Status(code=encoded.code, message=encoded.message)
    if encoded.field:
        details = error_details_pb2.BadRequest()
        details.field_violations.add(field=encoded.field, description=encoded.message)
        status.details.add().Pack(details)
    return rpc_status.to_status(status)


def from_rpc_error(error: grpc.aio.AioRpcError, what_happened: str) -> errors.Error:
    """For calls that carry no job, and so have no field to name."""
    code, details = error.code(), error.details() or ""
    if code in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAUTHENTICATED):
        return _CLASSES[code.value[0]](details)
    cause = details.rpartition(": ")[2]  # gRPC wraps it in layers that repeat the address
    cause = cause.replace("Internal error from Core", "the connection broke")  # a failed write
    return errors.Unavailable(f"{what_happened}: {cause}")
