"""Writes and reads a session's messages, with their payloads apart from the other fields.

Protobuf would copy each piece of a payload three times to send it, and twice to receive it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

from evrun.v1 import session_pb2 as pb
from evrun.wire.records import length_head, read_head
from evrun.wire.session_stream import FrameT, Outbox

_COMMANDS = pb.SessionRequest.COMMANDS_FIELD_NUMBER
_PAYLOAD = pb.Reply.PAYLOAD_FIELD_NUMBER  # a command's is the same
_LARGE_BYTES = 64 << 10  # copying less is quicker than finding the payload


def next_frames(outbox: Outbox[FrameT], head_for_size: Callable[[int], bytes]) -> list[bytes]:
    """Takes one message's worth, and returns their bytes in parts, with a head before each."""
    parts = []
    for frame, piece in outbox.take_entries():
        fields = b"" if frame is None else frame.SerializeToString()
        if piece:
            fields += length_head(_PAYLOAD, len(piece))
        parts += [head_for_size(len(fields) + len(piece)) + fields, piece]
    return parts


class RequestOutbox(Outbox[pb.Command]):
    """Serialises each command as it comes, which is the only copy that its payload needs."""

    def put(self, frame: pb.Command, payload: Sequence[bytes] = ()) -> None:  # type: ignore[override]
        cutter, requests = Outbox[pb.Command](), []
        cutter.put(frame, payload)
        while cutter:
            requests.append(b"".join(next_frames(cutter, partial(length_head, _COMMANDS))))
        if not self._discarding:
            self._entries.extend((None, request, len(request), None) for request in requests)
            self._wakeup.set()

    def next_request(self) -> bytes:
        """Takes one message's worth. Requests that are joined make one with all their commands."""
        return b"".join([request for _, request in self.take_entries()])


def replies_in(response: bytes) -> Iterator[tuple[pb.Reply, bytes]]:
    """Each frame, and its piece of a payload. A large piece is a view of the response."""
    if len(response) < _LARGE_BYTES:
        for frame in pb.SessionResponse.FromString(response).replies:
            yield frame, frame.payload
        return
    for number, _, body in _records(memoryview(response)):
        if number != pb.SessionResponse.REPLIES_FIELD_NUMBER:
            continue
        fields, piece = [], b""
        for field, record, value in _records(body):
            if field == _PAYLOAD:
                piece = cast(bytes, value)
            else:
                fields.append(record)
        yield pb.Reply.FromString(b"".join(fields)), piece


def _records(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """The field number of each, all of it, and what follows its head."""
    start = 0
    while start < len(message):
        number, middle, size = read_head(message, start)
        yield number, message[start : middle + size], message[middle : middle + size]
        start = middle + size
