"""Cuts a connection's bytes into HTTP/2 frames, and makes the frames that h2 is not asked for."""

import struct
from typing import NamedTuple

from h2.errors import ErrorCodes

DATA, HEADERS, SETTINGS, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 4, 7, 8, 9
END_STREAM = 1
DEFAULT_WINDOW, LARGEST_WINDOW = 65535, 2**31 - 1
HEAD_BYTES = 9
LARGEST_HEADERS = 8 << 10  # as they are sent
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_HEAD = struct.Struct(">IBI")  # the size and the kind, the flags, the stream
_PADDED = 8
_LARGEST_SETTINGS = 32 * 6
_LOOK_AHEAD_BYTES = 4096
_LARGEST_READ = 256 << 10


class Violation(Exception):
    """The peer has broken a rule, and loses its connection."""

    def __init__(self, reason: str, code: ErrorCodes = ErrorCodes.PROTOCOL_ERROR) -> None:
        super().__init__(reason)
        self.code = code


class Piece(NamedTuple):
    """A whole frame with its head, or as much of a DATA frame's body as has arrived."""

    kind: int
    stream_id: int
    data: bytes
    padding: int = 0  # it uses up the window, as data does
    ends_stream: bool = False


class FrameReader:
    """It holds one small frame at most, however large the frames of data are."""

    def __init__(self) -> None:
        self._buffer, self._at = b"", 0
        self._has_preface = False
        self._header_bytes = 0
        self._data_left = self._padding_left = 0  # of the DATA frame that is arriving
        self._stream_id, self._ends_stream = 0, False

    @property
    def wanted(self) -> int:
        """How much to read next. Data is read by itself, so that it need not be copied out."""
        if self._data_left > _LOOK_AHEAD_BYTES:
            return min(self._data_left, _LARGEST_READ)
        return _LOOK_AHEAD_BYTES

    def feed(self, data: bytes) -> None:
        self._buffer, self._at = self._buffer[self._at :] + data, 0

    def next_piece(self) -> Piece | None:
        """None if it must be fed first."""
        if self._data_left:
            return self._more_data(0) if self._buffer else None
        if self._padding_left:
            self._padding_left -= len(self._take(self._padding_left))
        if not self._has_preface:
            if not PREFACE.startswith(self._buffer[: len(PREFACE)]):
                raise Violation("this is a gRPC server, which needs HTTP/2")
            if len(self._buffer) < len(PREFACE):
                return None
            self._has_preface = bool(self._take(len(PREFACE)))
        if (available := len(self._buffer) - self._at - HEAD_BYTES) < 0:
            return None
        first, flags, stream_id = _HEAD.unpack_from(self._buffer, self._at)
        size, kind, stream_id = first >> 8, first & 0xFF, stream_id & LARGEST_WINDOW
        if kind == DATA:
            return self._start_data(stream_id, flags, size, available)
        earlier = self._header_bytes if kind == CONTINUATION else 0
        if earlier + size > (limit := _LARGEST_SETTINGS if kind == SETTINGS else LARGEST_HEADERS):
            what = "header size" if kind in (HEADERS, CONTINUATION) else "frame size"
            raise Violation(f"{what}: the limit is {limit} bytes", ErrorCodes.ENHANCE_YOUR_CALM)
        if available < size:
            return None
        if kind in (HEADERS, CONTINUATION):
            self._header_bytes = earlier + size
        return Piece(kind, stream_id, self._take(HEAD_BYTES + size))

    def _start_data(self, stream_id: int, flags: int, size: int, available: int) -> Piece | None:
        padding = 0
        if flags & _PADDED:
            if size and not available:
                return None
            if not size or (padding := 1 + self._buffer[self._at + HEAD_BYTES]) > size:
                raise Violation("a frame has more padding than bytes")
            self._at += 1
            self._padding_left = padding - 1
        self._at += HEAD_BYTES
        self._data_left = size - padding
        self._stream_id, self._ends_stream = stream_id, bool(flags & END_STREAM)
        return self._more_data(padding)

    def _more_data(self, padding: int) -> Piece:
        data = self._take(self._data_left)
        self._data_left -= len(data)
        ends_stream = self._ends_stream and not self._data_left
        return Piece(DATA, self._stream_id, data, padding, ends_stream)

    def _take(self, most: int) -> bytes:
        data = self._buffer[self._at : self._at + most]
        self._at += len(data)
        if self._at == len(self._buffer):
            self._buffer, self._at = b"", 0
        return data


def head(kind: int, stream_id: int, size: int) -> bytes:
    return _HEAD.pack(size << 8 | kind, 0, stream_id)


def window_update(stream_id: int, increment: int) -> bytes:
    return head(WINDOW_UPDATE, stream_id, 4) + increment.to_bytes(4)


def increment_in(frame: bytes) -> int:
    increment = int.from_bytes(frame[HEAD_BYTES:]) & LARGEST_WINDOW
    if len(frame) != HEAD_BYTES + 4 or not increment:
        raise Violation("a WINDOW_UPDATE must have four bytes, and open the window")
    return increment


def goaway(last_stream_id: int, code: ErrorCodes, reason: str) -> bytes:
    body = struct.pack(">II", last_stream_id, code) + reason.encode()
    return head(GOAWAY, 0, len(body)) + body
