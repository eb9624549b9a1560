"""Parses requests only once they are known not to expand: two bytes can become a whole object."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError

from evkernels.ports import MAX_INPUTS
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.v1.session_pb2 import SessionRequest
from evrun.wire.session_stream import MAX_SESSION_MESSAGE, PIECE_BYTES

Inputs = Sequence[bytes | memoryview]

_MAX_REQUEST_BYTES = PIECE_BYTES
_INPUTS_FIELD = ExecuteRequest.INPUTS_FIELD_NUMBER
_LENGTH_DELIMITED = 2


def parse_session_request(data: bytes) -> SessionRequest:
    if len(data) > MAX_SESSION_MESSAGE:
        raise ResourceExhausted(
            f"a session's message has at most {MAX_SESSION_MESSAGE} bytes, got {len(data)}; send "
            "a large payload in pieces"
        )
    return SessionRequest.FromString(data)


def parse_execute_request(data: bytes) -> tuple[ExecuteRequest, Inputs]:
    """A large message's inputs are not copied, which would stall the event loop."""
    if len(data) <= _MAX_REQUEST_BYTES:
        message = ExecuteRequest.FromString(data)
        return message, message.inputs
    whole, rest, inputs, end = memoryview(data), bytearray(), list[memoryview](), 0
    for _ in range(MAX_INPUTS):
        tag, position = _varint(data, start := end)
        size, position = _varint(data, position)
        if tag & 7 != _LENGTH_DELIMITED or (end := position + size) > len(data):
            raise DecodeError
        if tag >> 3 == _INPUTS_FIELD:
            inputs.append(whole[position:end])
        elif len(rest) + size > _MAX_REQUEST_BYTES:
            raise InvalidRequest("request", f"must be at most {_MAX_REQUEST_BYTES} bytes")
        else:
            rest += whole[start:end]
        if end == len(data):
            return ExecuteRequest.FromString(bytes(rest)), inputs
    raise InvalidRequest("inputs", f"must have fewer than {MAX_INPUTS} entries")


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError
