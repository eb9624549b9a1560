"""Maps exceptions to gRPC statuses, and back."""

from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from evrun import errors
from evrun.wire.errors import ERROR_CLASSES, encode_error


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
        return ERROR_CLASSES[code.value[0]](details)
    cause = details.rpartition(": ")[2]  # gRPC wraps it in layers that repeat the address
    cause = cause.replace("Internal error from Core", "the connection broke")  # a failed write
    return errors.Unavailable(f"{what_happened}: {cause}")
