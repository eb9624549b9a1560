"""Maps exceptions to the errors in session replies, and back."""

from google.rpc import code_pb2

from evrun import errors
from evrun.v1 import session_pb2

# A status travels in a header, and an oversized header would replace its code.
_MAX_MESSAGE = 1000

_CODES: dict[type[errors.Error], int] = {
    errors.InvalidRequest: code_pb2.INVALID_ARGUMENT,
    errors.Unsupported: code_pb2.UNIMPLEMENTED,
    errors.ResourceExhausted: code_pb2.RESOURCE_EXHAUSTED,
    errors.DeviceFault: code_pb2.ABORTED,
    errors.DeadlineExceeded: code_pb2.DEADLINE_EXCEEDED,
    errors.Unauthenticated: code_pb2.UNAUTHENTICATED,
    errors.SessionLost: code_pb2.DATA_LOSS,  # only in the replies that a client makes for itself
    errors.Unavailable: code_pb2.UNAVAILABLE,
    errors.Cancelled: code_pb2.CANCELLED,
    errors.Error: code_pb2.INTERNAL,
}
ERROR_CLASSES = {code: cls for cls, code in _CODES.items()}


def wire_text(text: str) -> str:
    """Cuts text to the length that a message may carry, and makes it valid UTF-8."""
    return text[:_MAX_MESSAGE].encode(errors="replace").decode()


def blames_budget(text: str) -> bool:
    """Whether an error says that the daemon's memory is full, which other clients may soon undo."""
    return text.startswith("memory_bytes")


def encode_error(error: errors.Error) -> session_pb2.Error:
    code = next(code for cls, code in _CODES.items() if isinstance(error, cls))
    field = error.field if isinstance(error, errors.FieldError) else ""
    return session_pb2.Error(code=code, message=wire_text(str(error)), field=wire_text(field))


def decode_error(message: session_pb2.Error) -> errors.Error:
    cls = ERROR_CLASSES.get(message.code, errors.Error)
    if issubclass(cls, errors.FieldError):
        return cls(message.field, message.message.removeprefix(f"{message.field}: "))
    return cls(message.message)
