"""One HTTP/2 stream's bytes. Its window opens as they are asked for, which bounds their memory."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from h2.errors import ErrorCodes

from evrun.daemon.turns import Share

Headers = Sequence[tuple[bytes, bytes]]

FIRST_WINDOW = 16 << 10

_SPARE_BYTES = 24 << 20
# Each loan, and what must be left for others. With the first, a 1080p frame waits for no window.
_LOANS = ((4 << 20, 8 << 20), (512 << 10, 2 << 20))
_SMALL_CHUNK = 1024
_USEFUL_PART = 64 << 10  # smaller ones cost more to handle than to join
_PROGRESS_BYTES = 16 << 10


class Spare:
    """Memory that all streams share, for bytes that arrive before they are asked for."""

    def __init__(self) -> None:
        self.nbytes = _SPARE_BYTES


class Carrier(Protocol):
    """What a stream needs of its connection."""

    sending: asyncio.Lock  # streams queue here while `can_send` is false
    work_share: Share | None

    @property
    def can_send(self) -> bool: ...
    def clock(self) -> float: ...
    async def until_can_send(self) -> None: ...
    def send_data(self, stream_id: int, data: memoryview) -> int: ...
    def send_headers(self, stream_id: int, headers: Headers) -> None: ...
    def open_window(self, stream_id: int, increment: int) -> None: ...
    def end_stream(self, stream: "Stream", how: Headers | ErrorCodes) -> None: ...
    def flush(self) -> None: ...


class Stream:
    """One task may read while another writes. Once it closes, both wait to be cancelled."""

    def __init__(self, carrier: Carrier, stream_id: int, send_window: int, spare: Spare) -> None:
        self.id = stream_id
        self.carrier = carrier
        self.read_ahead = FIRST_WINDOW  # how much may arrive beyond what is being asked for
        self.moved_bytes = 0  # in either direction
        self.peer_has_finished = self.is_closed = False
        self.on_close: Callable[[], None] | None = None
        self._spare, self._borrowed = spare, 0
        self._chunks: deque[bytes | memoryview] = deque()
        self._buffered = self._wanted = 0
        self._receive_window, self._send_window = FIRST_WINDOW, send_window
        self._arrived: asyncio.Future[None] | None = None
        self._window_opened: asyncio.Future[None] | None = None
        self._is_blocked = self._discards = False
        self._progress_at, self._moved_by_then = 0.0, 0

    @property
    def waits_for_peer(self) -> bool:
        return self._is_blocked or self._buffered < self._wanted

    @property
    def idle_seconds(self) -> float:
        """Since a read or a write began or made progress. A trickle of a few bytes is none."""
        return self.carrier.clock() - self._progress_at

    @property
    def stalled_seconds(self) -> float:
        """How long it has waited for its peer."""
        return self.idle_seconds if self.waits_for_peer else 0

    async def read(self, size: int) -> list[bytes]:
        """That many bytes, or fewer if the peer finishes first. Large parts are not copied."""
        self._progress_at = self.carrier.clock()
        while self._buffered < size and not self.peer_has_finished:
            self._wanted = size
            self._open_window()
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        self._wanted = 0
        size = min(size, self._buffered)
        self._buffered -= size
        parts, most_parts = [], size // _USEFUL_PART
        while size:
            chunk = self._chunks.popleft()
            if len(chunk) > size:
                view = memoryview(chunk)
                chunk, rest = view[:size], view[size:]
                # A short view must not keep a long chunk.
                self._chunks.appendleft(rest if 2 * len(rest) > len(view.obj) else bytes(rest))  # type: ignore[arg-type]
            parts.append(chunk)
            size -= len(chunk)
        return list(map(bytes, parts)) if len(parts) <= most_parts else [b"".join(parts)]

    def expect_much(self) -> None:
        """Lets the peer send further ahead, if there is memory to spare."""
        for loan, kept in _LOANS:
            if self._borrowed < loan <= self._spare.nbytes - kept and self._borrow(loan):
                self.read_ahead += loan

    def stop_reading(self) -> None:
        self._discards = True
        self._chunks.clear()
        self._buffered = 0

    async def write(self, data: bytes | memoryview) -> None:
        """Returns once it holds none of the data. The last of it waits for the carrier's flush."""
        carrier, rest = self.carrier, memoryview(data)
        self._progress_at = self.carrier.clock()
        while rest:
            if self._send_window <= 0 or self.is_closed:
                await self._wait_for_window()
            elif carrier.can_send and not carrier.sending.locked():
                rest = self._send_some(rest)
            else:
                self._is_blocked = True
                async with carrier.sending:
                    await carrier.until_can_send()
                    self._is_blocked = False
                    rest = self._send_some(rest)

    def on_data(self, data: bytes, padding: int, may_overdraw: bool) -> None:
        """A peer `may_overdraw` until it has learnt how small the first window is."""
        size = len(data) + padding
        overdraft = size - max(0, self._receive_window)
        if overdraft > 0 and not (may_overdraw and self._borrow(overdraft)):
            self.carrier.end_stream(self, ErrorCodes.FLOW_CONTROL_ERROR)
            return
        self._receive_window -= size
        if data and not self._discards:
            self._count_moved(len(data))
            self._buffered += len(data)
            if self._chunks and len(self._chunks[-1]) + len(data) <= _SMALL_CHUNK:
                data = bytes(self._chunks.pop()) + data  # or each would cost many times its size
            self._chunks.append(data)
        if self._buffered >= self._wanted or padding:
            _wake(self._arrived)

    def on_finished(self) -> None:
        self.peer_has_finished = True
        _wake(self._arrived)

    def on_window(self, change: int) -> None:
        self._send_window += change
        _wake(self._window_opened)

    def close(self) -> None:
        self.is_closed, self.peer_has_finished = True, False
        self.stop_reading()
        self._spare.nbytes += self._borrowed
        self._borrowed = 0
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()

    def _count_moved(self, nbytes: int) -> None:
        self.moved_bytes += nbytes
        if self.moved_bytes - self._moved_by_then >= _PROGRESS_BYTES:
            self._progress_at, self._moved_by_then = self.carrier.clock(), self.moved_bytes

    def _borrow(self, nbytes: int) -> bool:
        if self.is_closed or nbytes > self._spare.nbytes:
            return False
        self._spare.nbytes -= nbytes
        self._borrowed += nbytes
        return True

    def _open_window(self) -> None:
        shortage = self._wanted - self._buffered - self._receive_window
        if shortage + self.read_ahead // 2 > 0 and not self.is_closed:
            self._receive_window += shortage + self.read_ahead
            self.carrier.open_window(self.id, shortage + self.read_ahead)

    async def _wait_for_window(self) -> None:
        self._is_blocked = True
        self._window_opened = asyncio.get_running_loop().create_future()
        self.carrier.flush()
        await self._window_opened
        self._is_blocked = False

    def _send_some(self, data: memoryview) -> memoryview:
        if self._send_window <= 0 or self.is_closed:
            return data
        sent = self.carrier.send_data(self.id, data[: self._send_window])
        self._send_window -= sent
        self._count_moved(sent)
        return data[sent:]


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)
