"""Reads a protobuf message field by field, so that nothing is held before it is paid for."""

from typing import NamedTuple, Protocol

from google.protobuf.message import DecodeError, Message

from evrun.daemon.turns import Share
from evrun.wire.records import read_head

READ_AHEAD_BYTES = 16 << 10

# The memory that parsing can take for each byte, when the bytes are a list of empty messages.
PARSED_BYTES_PER_BYTE = 48

_PARSE_SECONDS_PER_BYTE = 5e-9  # for usual requests
_LARGEST_PARSE = 224 << 10  # a Submit with the most chunks is parsed whole
_RUN_BYTES = 2048
_LONGEST_HEAD = 20  # two varints


class MessageSource(Protocol):
    """The incoming messages of one call. It buffers little more than is being asked for."""

    async def next_message(self) -> bool:
        """Waits for a message to begin. False means that the client has finished sending."""

    async def read(self, size: int, /) -> list[bytes]:
        """That many bytes of the message, in parts, or fewer if it ends first."""


class Field(NamedTuple):
    number: int
    head: bytes  # its tag, with its length or with its value if that is a varint
    size: int  # of what follows the head


class MessageReader:
    """One message. After each `field`, take or skip its bytes, or read them as fields in turn."""

    __slots__ = ("_at", "_buffer", "_has_ended", "_source", "position")

    def __init__(self, source: MessageSource) -> None:
        self._source = source
        self._buffer, self._at, self._has_ended = b"", 0, False
        self.position = 0  # in the message

    async def field(self) -> Field | None:
        """The head of the next field, or None at the end of the message."""
        if not self._has_ended and len(self._buffer) - self._at < _LONGEST_HEAD:
            more = b"".join(await self._source.read(READ_AHEAD_BYTES))
            self._has_ended = len(more) < READ_AHEAD_BYTES
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        buffer, start = self._buffer, self._at
        if start == len(buffer):
            return None
        number, end, size = read_head(buffer, start)
        self._at, self.position = end, self.position + end - start
        return Field(number, buffer[start:end], size)

    async def take(self, size: int) -> bytes:
        return b"".join(await self.take_parts(size))

    async def take_parts(self, size: int) -> list[bytes]:
        """The same bytes, without the copy that would join them."""
        parts = [self._buffer[self._at : self._at + size]]
        self._at += len(parts[0])
        self.position += size
        if missing := size - len(parts[0]):
            parts += () if self._has_ended else await self._source.read(missing)
            if sum(map(len, parts)) < size:
                raise DecodeError
        return parts

    async def skip(self, size: int) -> None:
        for left in range(size, 0, -READ_AHEAD_BYTES):
            await self.take_parts(min(left, READ_AHEAD_BYTES))


async def parse_into(message: Message, data: bytes | memoryview, share: Share) -> None:
    """Parses large data a little at a time, as each call of the parser holds up the loop."""
    if len(data) <= _LARGEST_PARSE:
        await share.turn(len(data) * _PARSE_SECONDS_PER_BYTE)
        message.MergeFromString(bytes(data))
        return
    data, fields, run, end = memoryview(data), message.DESCRIPTOR.fields_by_number, 0, 0
    while end < len(data):
        number, body, size = read_head(data, start := end)
        if (end := body + size) > len(data):
            raise DecodeError
        if size > _LARGEST_PARSE and (field := fields.get(number)) and field.message_type:
            await parse_into(message, data[run:start], share)
            child = getattr(message, field.name)
            child = child if isinstance(child, Message) else child.add()
            child.SetInParent()
            await parse_into(child, data[body:end], share)
            run = end
        elif end - run > _RUN_BYTES or end == len(data):
            await share.turn((end - run) * _PARSE_SECONDS_PER_BYTE)
            message.MergeFromString(bytes(data[run:end]))
            run = end
