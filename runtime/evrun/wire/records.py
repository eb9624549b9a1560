"""Inspects a protobuf message without making a Python object for each of its records.

A record is a tag and what follows it. Each entry of a list is one, but a list of numbers is
packed into a single record.
"""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from evkernels.pacing import paced

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_FEW_BYTES = 256
_UNPACKED_TYPES = (FieldDescriptor.TYPE_MESSAGE, FieldDescriptor.TYPE_STRING)


def first_unknown_field(message: Message, data: bytes) -> int | None:
    """Its number, given the message serialised. UnknownFieldSet takes a second over a million."""
    if len(data) <= _FEW_BYTES:
        unknown = UnknownFieldSet(message)
        return unknown[0].field_number if unknown else None
    known = sum(len(v) if is_unpacked_list(field, v) else 1 for field, v in message.ListFields())
    position = 0
    for _ in paced(range(known)):  # unknown fields are written last
        _, position, size = read_head(data, position)
        position += size
    return _varint(data, position)[0] >> 3 if position < len(data) else None


def read_head(data: bytes | memoryview, position: int) -> tuple[int, int, int]:
    """A record's field number, where its head ends, and how many bytes follow that."""
    tag, end = _varint(data, position)
    if (kind := tag & 7) == _LENGTH_DELIMITED:
        size, end = _varint(data, end)
    elif kind == _VARINT:
        size, end = 0, _varint(data, end)[1]
    elif not (size := _FIXED_SIZES.get(kind, 0)):
        raise DecodeError
    return tag >> 3, end, size


def length_head(number: int, size: int) -> bytes:
    """The head of a field that holds `size` bytes."""
    head = bytearray()
    for value in (number << 3 | _LENGTH_DELIMITED, size):
        rest = value
        while rest > 0x7F:
            head.append(rest & 0x7F | 0x80)
            rest >>= 7
        head.append(rest)
    return bytes(head)


def is_unpacked_list(field: FieldDescriptor, value: Any) -> bool:
    """Whether the field's value is a list of messages or of strings."""
    return field.type in _UNPACKED_TYPES and not isinstance(value, (str, Message))


def _varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError
