"""The socket between the daemon and a pipeline process.

A message is a little JSON and a body. Bodies are messages of the gRPC API, which the daemon passes
on without parsing. The daemon gives the process *orders*, and each message names one by its id.

    To the process                                    From the process
    feed     decode a camera                          response  a result for a tap or a picture
    part     a request of a feed's publisher          room      a recording's bytes were taken
    tap      run a pipeline on a feed                 hold      count this much memory for an order
    credit   a tap may send more responses            end       an order has ended, and why
    finish   a tap starts no more frames              report    figures; it also shows life
    picture  run a pipeline on one picture            log       a line for the daemon's log
    close    forget an order                          model     describe this model
    answer   to hold or model                         decoded   a picture now waits for its models
    welcome  opens the process's session
"""

import asyncio
import contextlib
import json
import socket
import struct
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from evrun.errors import Error
from evrun.v1 import session_pb2
from evrun.wire.errors import decode_error, encode_error

Body = Sequence[bytes | memoryview]

RECORDING_WINDOW = 2 << 20  # bytes of a recording that may wait in the process
PART_WEIGHT = 16 << 10  # what each part counts against that window, beside its size
REPORT_SECONDS = 1

_SIZES = struct.Struct("<II")
_PIECE_BYTES = 256 << 10
_SOCKET_BYTES = 4 << 20


class Message(NamedTuple):
    kind: str
    order: int
    fields: dict[str, Any]
    body: Sequence[bytes] = ()

    @property
    def error(self) -> Error | None:
        fields = self.fields.get("error")
        return decode_error(session_pb2.Error(**fields)) if fields else None


def error_fields(error: Error | None) -> dict[str, Any] | None:
    if not error:
        return None
    encoded = encode_error(error)
    return {"code": encoded.code, "message": encoded.message, "field": encoded.field}


class PipelineLink:
    """Messages keep their order. Large ones move a piece at a time, so the loop is never held."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._unsent = deque[bytes | memoryview | asyncio.Event]()
        self._sending: asyncio.Task[None] | None = None

    @classmethod
    async def over(cls, connection: socket.socket) -> Self:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=_PIECE_BYTES))

    def send(self, kind: str, order: int = 0, body: Body = (), **fields: Any) -> None:
        """It never waits. The body must not change until `flushed` returns."""
        if self._writer.is_closing():
            return
        head, size = json.dumps([kind, order, fields]).encode(), sum(map(len, body))
        head = _SIZES.pack(len(head), size) + head
        is_idle = not (self._sending or self._writer.transport.get_write_buffer_size())
        if is_idle and size <= _PIECE_BYTES:
            self._writer.write(b"".join([head, *body]))
        else:
            self._unsent += head, *body
            self._sending = self._sending or asyncio.create_task(self._send_unsent())

    async def flushed(self) -> None:
        """Waits until the link holds little or nothing of what has been sent so far."""
        if self._sending:
            self._unsent.append(reached := asyncio.Event())
            await reached.wait()

    async def receive(self) -> Message | None:
        """None once the other end has gone."""
        read = self._reader.readexactly
        try:
            head_size, size = _SIZES.unpack(await read(_SIZES.size))
            kind, order, fields = json.loads(await read(head_size))
            body = [await read(min(left, _PIECE_BYTES)) for left in range(size, 0, -_PIECE_BYTES)]
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return Message(kind, order, fields, body)

    def close(self) -> None:
        self._writer.transport.abort()

    async def _send_unsent(self) -> None:
        unsent, writer = self._unsent, self._writer
        while unsent:
            if isinstance(item := unsent.popleft(), asyncio.Event):
                item.set()
                continue
            for start in range(0, len(item), _PIECE_BYTES):
                if not writer.is_closing():
                    writer.write(memoryview(item)[start : start + _PIECE_BYTES])
                    with contextlib.suppress(ConnectionError):
                        await writer.drain()
                if len(item) >= _PIECE_BYTES:
                    await asyncio.sleep(0)
        self._sending = None
