"""One gRPC call on a stream: its metadata, its messages and its status."""

import base64
import re
import struct
import zlib
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple
from urllib.parse import quote

from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from hpack import NeverIndexedHeaderTuple

from evkernels.errors import shown
from evrun.daemon.rpc.link import Link
from evrun.daemon.rpc.stream import FIRST_WINDOW, Headers, Stream
from evrun.daemon.turns import Share
from evrun.errors import Error, InvalidRequest, ResourceExhausted, Unsupported
from evrun.wire.errors import encode_error
from evrun.wire.identity import NAME_KEY, PRIORITY_KEY

Report = Callable[["Call", bytes], Awaitable[None]]  # sends a reply that no tenant pays for

NOT_A_MESSAGE = "the message is not valid"

_PREFIX = struct.Struct(">BI")  # whether the message is compressed, and its size
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_INFLATE_BYTES = 64 << 10  # in one turn
_JOINED_BYTES = 8 << 10  # smaller pieces of a message share a frame
_TURN_BYTES = 256 << 10
_TIMEOUT = re.compile("([0-9]{1,8})([HMSmun])")
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_PRINTABLE = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")
_OURS = (":path", ":method", "content-type", "grpc-timeout", "grpc-encoding", "authorization")
_USED_KEYS = {key.encode(): key for key in (*_OURS, "user-agent", NAME_KEY, PRIORITY_KEY)}
_CONTENT_TYPE = "application/grpc"
_RESPONSE = (
    (b":status", b"200"),
    (b"content-type", _CONTENT_TYPE.encode()),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
_OK = ((b"grpc-status", b"0"),)


class MessageLimit(NamedTuple):
    name: str
    nbytes: int
    advice: str = ""

    def require(self, size: int, is_whole: bool = True) -> None:
        if size > self.nbytes:
            raise ResourceExhausted(
                f"{self.name}: the message has {'' if is_whole else 'at least '}{size} bytes, and "
                f"the limit is {self.nbytes}{self.advice}"
            )


class Call:
    """It is a `MessageSource`. Its handler is cancelled if it ends for any other reason."""

    def __init__(self, stream: Stream, headers: Headers, link: Link, share: Share) -> None:
        self.stream, self.share = stream, share
        self.peer, self.has_certificate, self.is_own = link.peer, link.has_certificate, link.is_own
        self.metadata = {
            _USED_KEYS[key]: value.decode(errors="replace")
            for key, value in reversed(headers)
            if key in _USED_KEYS
        }
        self.limit = MessageLimit("message size", 0)
        self.size = 0  # of the current message, as it is sent
        self.is_compressed = False
        self._window_bits = _WINDOW_BITS.get(self.metadata.get("grpc-encoding", ""))
        self._left = self._inflated = 0
        self._inflater: zlib._Decompress | None = None
        self._is_inflating = self._has_responded = False

    def turn_away_unless_grpc(self) -> bool:
        """Says whether it did. Any other HTTP client would take a gRPC error for a success."""
        if self.metadata.get(":method") != "POST":
            status = b"405"
        elif not self.metadata.get("content-type", "").startswith(_CONTENT_TYPE):
            status = b"415"
        else:
            return False
        self.stream.carrier.end_stream(self.stream, [(b":status", status)])
        return True

    def timeout_seconds(self) -> float | None:
        if (text := self.metadata.get("grpc-timeout")) is None:
            return None
        if not (match := _TIMEOUT.fullmatch(text)):
            rule = "must be up to 8 digits and one of H, M, S, m, u and n"
            raise InvalidRequest("grpc-timeout", f"{rule}, got {shown(text)}")
        return int(match[1]) * _UNITS[match[2]]

    async def next_message(self) -> bool:
        """The last one must have been read to its end."""
        if not (prefix := b"".join(await self.stream.read(_PREFIX.size))):
            return False
        if len(prefix) < _PREFIX.size or prefix[0] > 1:
            raise DecodeError
        self.is_compressed, self.size = _PREFIX.unpack(prefix)
        self.limit.require(self.size)
        if self.is_compressed and not self._window_bits:
            raise Unsupported("grpc-encoding", "a compressed message must be gzip or deflate")
        self._left, self._inflated, self._is_inflating = self.size, 0, self.is_compressed
        return True

    async def read(self, size: int, /) -> list[bytes]:
        if self._left > FIRST_WINDOW and (size > FIRST_WINDOW or self.is_compressed):
            self.stream.expect_much()
        return await (self._inflate(size) if self.is_compressed else self._read_as_sent(size))

    async def small_message(self) -> bytes | None:
        """The whole of the next message, for a method whose limit is small."""
        if not await self.next_message():
            return None
        return b"".join(await self.read(self.limit.nbytes + 1))

    async def only_request(self) -> bytes:
        if (request := await self.small_message()) is None:
            raise InvalidRequest("request", "is required")
        self.stream.stop_reading()
        return request

    async def send(self, *parts: bytes) -> None:
        await self.respond(sum(map(len, parts)), parts)
        self.stream.carrier.flush()

    async def respond(self, size: int, pieces: Iterable[bytes | memoryview]) -> None:
        """Sends a message of `size` bytes, whose end waits to share a packet with the status."""
        stream, joined, unpaced = self.stream, _PREFIX.pack(0, size), 0
        if not self._has_responded and not stream.is_closed:
            self._has_responded = True
            stream.carrier.send_headers(stream.id, _RESPONSE)
        for piece in pieces:
            if unpaced >= _TURN_BYTES:
                unpaced = 0
                await self.share.turn()
            unpaced += len(piece)
            if len(joined) + len(piece) > _JOINED_BYTES:
                await stream.write(joined)
                joined = b""
            if len(piece) > _JOINED_BYTES:
                await stream.write(piece)
            else:
                joined += piece
        await stream.write(joined)

    def finish(self) -> None:
        self._end(_OK)

    def fail(self, error: Error) -> None:
        if self.stream.is_closed:
            return
        encoded, details = encode_error(error), []
        if encoded.field:
            details.append(error_details_pb2.BadRequest())
            details[0].field_violations.add(field=encoded.field, description=encoded.message)
        self.fail_with(encoded.code, encoded.message, details)

    def fail_with(
        self, code: int, message: str, details: Iterable[error_details_pb2.BadRequest] = ()
    ) -> None:
        status = status_pb2.Status(code=code, message=message)
        for detail in details:
            status.details.add().Pack(detail)
        packed = base64.b64encode(status.SerializeToString()).rstrip(b"=")
        self._end(
            (
                (b"grpc-status", b"%d" % code),
                # Or the connection's table of headers would keep them.
                NeverIndexedHeaderTuple(b"grpc-message", quote(message, _PRINTABLE).encode()),
                NeverIndexedHeaderTuple(b"grpc-status-details-bin", packed),
            )
        )

    def _end(self, status: Headers) -> None:
        trailers = status if self._has_responded else (*_RESPONSE, *status)
        self.stream.carrier.end_stream(self.stream, trailers)

    async def _read_as_sent(self, size: int) -> list[bytes]:
        size = min(size, self._left)
        self._left -= size
        if sum(map(len, parts := await self.stream.read(size))) < size:
            raise DecodeError
        return parts

    async def _inflate(self, size: int) -> list[bytes]:
        parts = []
        while size and self._is_inflating:
            tail = self._inflater.unconsumed_tail if self._inflater else b""
            data = tail or b"".join(await self._read_as_sent(FIRST_WINDOW))
            inflater = self._inflater = self._inflater or zlib.decompressobj(self._window_bits or 0)
            try:
                part = inflater.decompress(data, min(size, _INFLATE_BYTES))
            except zlib.error:
                raise DecodeError from None
            if (self._left or inflater.unused_data) if inflater.eof else not (data or part):
                raise DecodeError  # it ends too early, or too late
            parts.append(part)
            size -= len(part)
            self._inflated += len(part)
            self.limit.require(self._inflated, is_whole=False)
            if inflater.eof:
                self._is_inflating, self._inflater = False, None
            elif size:
                await self.share.next_turn()
        return [b"".join(parts)]
