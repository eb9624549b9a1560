"""One HTTP/2 connection.

h2 keeps the settings, the headers and the states of the streams. DATA and its windows go round it,
as it copies each byte several times and holds a whole frame before it checks the size. So does
GOAWAY, after which h2 would let no stream finish.
"""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import structlog
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError, StreamClosedError
from h2.settings import SettingCodes, Settings

from evrun.daemon.rpc import frames
from evrun.daemon.rpc.frames import FrameReader, Piece, Violation
from evrun.daemon.rpc.link import Link
from evrun.daemon.rpc.stream import FIRST_WINDOW, Headers, Spare, Stream
from evrun.daemon.turns import TURN_SECONDS, Share

_FRAME_BYTES = (16 << 10) - frames.HEAD_BYTES  # every peer takes it, and it fills a TLS record
_BATCH_BYTES = 16 * _FRAME_BYTES
_MOST_UNSENT = 24 << 10  # past this we stop reading, as most frames call for an answer
_LARGEST_FRAME = 4 << 20
_LARGEST_HEADER_LIST = 16 << 10
_MOST_ODD_SETTINGS = 32
_FLOOD_BYTES = 2048
_FEW_STREAMS = 4
_GREETING_SECONDS = 10
_SILENCE_BEFORE_PING = 0.1  # as a part of keepalive_seconds
_USUAL_WAIT = 0.02  # for a turn; it is not excused, or a flood of frames would stop the clock

# h2's checks of headers would end a whole connection for a space after one value.
_CONFIG = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)

_log = structlog.get_logger()


class Owner(NamedTuple):
    """What the connections of one server have in common."""

    on_request: Callable[["Connection", Stream, Headers], None]
    on_close: Callable[["Connection"], None]
    keepalive_seconds: float
    most_streams: int
    spare: Spare
    floods: Share  # of all connections that carry no work, and yet keep sending


class _Protocol(H2Connection):
    MAX_CLOSED_STREAMS = 32  # h2 would remember 65,536

    def __init__(self, most_streams: int) -> None:
        super().__init__(_CONFIG)
        ours = {
            SettingCodes.MAX_CONCURRENT_STREAMS: most_streams,
            SettingCodes.INITIAL_WINDOW_SIZE: FIRST_WINDOW,
            SettingCodes.MAX_FRAME_SIZE: _LARGEST_FRAME,
            SettingCodes.MAX_HEADER_LIST_SIZE: _LARGEST_HEADER_LIST,
        }
        self.local_settings = Settings(client=False, initial_values=ours)
        self.decoder.max_header_list_size = _LARGEST_HEADER_LIST
        self.initiate_connection()
        self.receive_data(frames.PREFACE)  # the FrameReader checks the peer's


class Connection:
    """Reads and parses in turns with every other client. More connections earn no more turns."""

    def __init__(self, link: Link, share: Share, owner: Owner) -> None:
        self.link, self.share = link, share
        self.work_share: Share | None = None  # it pays in place of `share`, while there is work
        self.streams: dict[int, Stream] = {}
        self.sending = asyncio.Lock()
        self.last_heard = monotonic()
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._h2 = _Protocol(owner.most_streams)
        self._frames = FrameReader()
        self._send_window = self._streams_first_window = frames.DEFAULT_WINDOW
        self._received = self._last_stream_id = self._odd_settings = 0
        self._backlog = 0  # the bytes that were read since there were last none left
        self._sendable = asyncio.Event()
        self._turn: asyncio.Future[None] | None = None
        self._excused = self._excused_from = 0.0
        self._is_reading = self._is_full = self._is_backed_up = False
        self._is_greeted = self._knows_our_settings = False
        self._is_leaving = self._has_left = self._is_closed = False
        greeting_seconds = min(_GREETING_SECONDS, owner.keepalive_seconds)
        self._timer: asyncio.TimerHandle | None = self._loop.call_later(
            greeting_seconds, self.close, "it did not begin HTTP/2 in time"
        )
        # Only the streams' windows hold a peer back, so a stream that waits blocks no other.
        link.unsent += self._h2.data_to_send()
        link.unsent += frames.window_update(0, frames.LARGEST_WINDOW - frames.DEFAULT_WINDOW)
        self._set_reading(True)

    @property
    def can_send(self) -> bool:
        return self._send_window > 0 and not self._is_full

    def clock(self) -> float:
        """Seconds by which to judge the peer's speed. They leave out long waits for our turns."""
        now = monotonic()
        return (min(now, self._excused_from) if self._turn else now) - self._excused

    async def until_can_send(self) -> None:
        self.flush()
        while not self.can_send:
            self._sendable.clear()
            await self._sendable.wait()

    def send_data(self, stream_id: int, data: memoryview) -> int:
        """Returns how much of it was taken."""
        data = data[: min(self._send_window, _BATCH_BYTES)]
        if (size := len(data)) + len(self.link.unsent) <= _FRAME_BYTES:
            self.link.unsent += frames.head(frames.DATA, stream_id, size) + data
        else:
            bodies = [data[at : at + _FRAME_BYTES] for at in range(0, size, _FRAME_BYTES)]
            batch = [(frames.head(frames.DATA, stream_id, len(body)), body) for body in bodies]
            with contextlib.suppress(OSError):  # the next read or flush meets it too
                size = min(size, self.link.send_frames(batch) * _FRAME_BYTES)
            self.flush()
        self._send_window -= size
        return size

    def send_headers(self, stream_id: int, headers: Headers) -> None:
        self._h2.send_headers(stream_id, headers)
        self.link.unsent += self._h2.data_to_send()

    def open_window(self, stream_id: int, increment: int) -> None:
        self.link.unsent += frames.window_update(stream_id, increment)
        self.flush()

    def end_stream(self, stream: Stream, how: Headers | ErrorCodes) -> None:
        """Ends it with trailers, or resets it. A peer that is still sending is told to stop."""
        if stream.is_closed:
            return
        is_reset = isinstance(how, ErrorCodes)
        if not isinstance(how, ErrorCodes):
            self._h2.send_headers(stream.id, how, end_stream=True)
            self.link.unsent += self._h2.data_to_send()
            how = ErrorCodes.NO_ERROR
        with contextlib.suppress(StreamClosedError):
            self._h2.reset_stream(stream.id, how)  # in any case, as h2 has not seen its data end
        reset = self._h2.data_to_send()
        if is_reset or not stream.peer_has_finished:
            self.link.unsent += reset
        self._forget(stream)
        self.flush()

    def flush(self) -> None:
        if self._is_closed:
            return
        try:
            if self._has_left:
                self.link.unsent.clear()
            is_full = self.link.flush()
            if self._is_leaving and not (self.streams or is_full or self._has_left):
                # The peer closes first, as closing with unread bytes would drop those on their way.
                self._has_left = True
                self.link.stop_sending()
        except OSError:
            self.close()
            return
        if is_full != self._is_full:
            self._is_full = is_full
            if is_full:
                self._loop.add_writer(self.link.fd, self._on_writable)
            else:
                self._loop.remove_writer(self.link.fd)
                self._sendable.set()
        if self._is_backed_up and len(self.link.unsent) <= _MOST_UNSENT:
            self._is_backed_up = False
            self._wait_for_turn()

    def leave(self, reason: str) -> None:
        """Lets the open streams finish. The peer knows that no later one was served."""
        if not self._is_greeted:
            self.close()
        elif not self._is_leaving:
            self._is_leaving = True
            self.link.unsent += frames.goaway(self._last_stream_id, ErrorCodes.NO_ERROR, reason)
            self.flush()

    def close(self, reason: str = "", code: ErrorCodes = ErrorCodes.NO_ERROR) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if reason:
            _log.debug("connection dropped", peer=self.link.peer.label, reason=reason)
            self.link.unsent += frames.goaway(self._last_stream_id, code, reason)
            with contextlib.suppress(OSError):
                self.link.flush()
        if self._timer:
            self._timer.cancel()
        self._set_reading(False)
        self._loop.remove_writer(self.link.fd)
        self.link.close()
        while self.streams:
            self.streams.popitem()[1].close()
        vars(self._h2).clear()  # it refers to itself, and would wait for a full collection
        self._owner.on_close(self)

    @property
    def _payer(self) -> Share:
        return self.work_share or (
            self._owner.floods if self._backlog > _FLOOD_BYTES else self.share
        )

    def _set_reading(self, is_wanted: bool) -> None:
        if is_wanted != self._is_reading:
            self._is_reading = is_wanted
            if is_wanted:
                self._loop.add_reader(self.link.fd, self._on_readable)
            else:
                self._loop.remove_reader(self.link.fd)

    def _on_readable(self) -> None:
        if self._turn:
            self._set_reading(self._turn.done())  # only now, as most turns come at once
        elif self._payer.must_wait:
            self._wait_for_turn()
        else:
            self._work()

    def _on_writable(self) -> None:
        self.last_heard = monotonic()  # it has taken some bytes
        if self.link.handshake_must_write:
            self._on_readable()
        self.flush()

    def _wait_for_turn(self) -> None:
        if not self._turn:
            self._turn, self._excused_from = self._payer.next_turn(), monotonic() + _USUAL_WAIT
            self._turn.add_done_callback(self._on_turn)

    def _on_turn(self, _: object) -> None:
        self._turn = None
        self._excused += max(0, monotonic() - self._excused_from)
        if not self._is_closed:
            self._set_reading(True)
            self._work()

    def _work(self) -> None:
        started, has_more = monotonic(), False
        try:
            has_more = self._receive_until(started + TURN_SECONDS)
        except Violation as violation:
            self.close(str(violation), violation.code)
        except ProtocolError as error:
            self.close(f"HTTP/2 was not followed: {type(error).__name__}", error.error_code)
        except OSError as error:
            self.close("" if isinstance(error, ConnectionError) else str(error))
        except Exception:
            _log.exception("connection failed unexpectedly")
            self.close("the daemon failed; see its log", ErrorCodes.INTERNAL_ERROR)
        if self.link.unsent or self._is_leaving or self.link.handshake_must_write:
            self.flush()
        self._payer.charge(monotonic() - started)
        if has_more:
            self._wait_for_turn()
        else:
            self._backlog = 0

    def _receive_until(self, deadline: float) -> bool:
        """Says whether the time ran out first."""
        may_read = True
        while not self._is_closed:
            if len(self.link.unsent) > _MOST_UNSENT:
                self._is_backed_up = True
                self._set_reading(False)
                break
            if piece := self._frames.next_piece():
                self._on_piece(piece)
                if monotonic() > deadline:
                    return True
            elif may_read:
                data, may_read = self.link.receive(self._frames.wanted)
                if data:
                    self.last_heard = monotonic()
                    self._backlog += len(data)
                    self._frames.feed(data)
            else:
                break
        return False

    def _on_piece(self, piece: Piece) -> None:
        kind, stream_id, data, padding, ends_stream = piece
        stream = self.streams.get(stream_id)
        if not self._is_greeted and kind != frames.SETTINGS:
            raise Violation("the first frame must be SETTINGS")
        if kind == frames.DATA:
            self._count_received(len(data) + padding)
            if stream and not stream.peer_has_finished:
                stream.on_data(data, padding, not self._knows_our_settings)
                if ends_stream and not stream.is_closed:
                    stream.on_finished()
        elif kind == frames.WINDOW_UPDATE:
            increment = frames.increment_in(data)
            if stream:
                stream.on_window(increment)
            elif not stream_id:
                self._send_window += increment
                self._sendable.set()
        elif kind != frames.GOAWAY:  # a client's only concerns streams that a server opens
            happened = self._h2.receive_data(data)
            self.link.unsent += self._h2.data_to_send()
            for event in happened:
                self._on_event(event)
            if stream and not stream.is_closed and not self._is_open_in_h2(stream_id):
                self._forget(stream)

    def _forget(self, stream: Stream) -> None:
        del self.streams[stream.id]
        stream.close()
        # h2 drops closed streams only when it counts the open ones, and a dict never shrinks.
        if len(self._h2.streams) > 2 * len(self.streams) + _FEW_STREAMS:
            _ = self._h2.open_inbound_streams
            self.streams, self._h2.streams = dict(self.streams), dict(self._h2.streams)

    def _is_open_in_h2(self, stream_id: int) -> bool:
        """The peer may have reset it, or h2 may have, for a frame that was out of place."""
        known = self._h2.streams.get(stream_id)
        return known is not None and not known.closed

    def _count_received(self, nbytes: int) -> None:
        self._received += nbytes
        if self._received > frames.LARGEST_WINDOW // 2:
            self.link.unsent += frames.window_update(0, self._received)
            self._received = 0

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._on_request(event.stream_id, event.headers)
        elif isinstance(event, events.StreamEnded):
            if stream := self.streams.get(event.stream_id):
                stream.on_finished()
        elif isinstance(event, events.RemoteSettingsChanged):
            self._on_settings(event)
        elif isinstance(event, events.PingAckReceived) and self._timer:
            self._timer.cancel()
            self._keep_alive()
        elif isinstance(event, events.SettingsAcknowledged):
            self._knows_our_settings = True

    def _on_request(self, stream_id: int, headers: Headers) -> None:
        stream = Stream(self, stream_id, self._streams_first_window, self._owner.spare)
        self.streams[stream_id] = stream
        if self._is_leaving:
            self.end_stream(stream, ErrorCodes.REFUSED_STREAM)
            return
        self._last_stream_id = stream_id
        if not self._timer:
            self._keep_alive()
        self._owner.on_request(self, stream, headers)

    def _on_settings(self, event: events.RemoteSettingsChanged) -> None:
        if not self._is_greeted and self._timer:
            self._timer.cancel()
            self._is_greeted, self._timer = True, None
        # h2 remembers every unknown setting, and every change to the size of its table.
        self._odd_settings += SettingCodes.HEADER_TABLE_SIZE in event.changed_settings
        if self._odd_settings + len(self._h2.remote_settings) > _MOST_ODD_SETTINGS:
            raise Violation("it sent too many settings", ErrorCodes.ENHANCE_YOUR_CALM)
        if change := self._h2.remote_settings.initial_window_size - self._streams_first_window:
            self._streams_first_window += change
            for stream in self.streams.values():
                stream.on_window(change)

    def _keep_alive(self, pinged_at: float | None = None) -> None:
        """Pings a peer that has calls and has fallen silent, and drops it if it stays so."""
        self._timer, now, patience = None, monotonic(), self._owner.keepalive_seconds
        if not self.streams:
            return
        if pinged_at and self.last_heard < pinged_at:
            self.close("keepalive_seconds: it answered no ping")
        elif (left := self.last_heard + patience * _SILENCE_BEFORE_PING - now) > 0:
            self._timer = self._loop.call_later(left, self._keep_alive)
        else:
            self._timer = self._loop.call_later(patience, self._keep_alive, now)
            self._h2.ping(bytes(8))
            self.link.unsent += self._h2.data_to_send()
            self.flush()
