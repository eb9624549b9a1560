"""Decodes what a `SourceForwarder` in another process has sent."""

import dataclasses
import queue
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from evrun.errors import DeadlineExceeded, Error, InvalidRequest, Unavailable
from evrun.media.geometry import Size
from evrun.media.video.raw_frames import fields_in
from evrun.media.video.reader import TOO_FAST, SourceReader
from evrun.media.video.source import Source, refusal
from evrun.media.video.stats import Loss, State, losses
from evrun.ops import ColorMatrix
from evrun.v1 import stream_pb2 as pb
from evrun.v1.pipeline_service_pb2 import PublishRequest
from evrun.wire.convert import enum_in

if TYPE_CHECKING:
    from evrun.media.video.decoding.forwarded import ForwardedStream
    from evrun.media.video.decoding.live.packet_queue import PacketQueue
    from evrun.media.video.decoding.pictures import Picture

MOST_QUEUED_BYTES = 8 << 20  # of a live stream's packets
_MOST_FAILURES_AT_FIRST = 30
_NO_STALL_SECONDS = 86_400  # its publisher notices those


class _Replaced(Exception):
    """A live stream's next header or outage has come."""


class ForwardedReader(SourceReader):
    """`on_header` is told each declared size, on the thread and before anything is decoded."""

    def __init__(
        self, name: str, is_live: bool, most_pixels: int, on_header: Callable[[Size], None]
    ) -> None:
        self._most_pixels, self._on_header = most_pixels, on_header
        super().__init__(Source("forwarded", name=name), _NO_STALL_SECONDS, None, is_live)

    def _warn_once(self, warning: str | None) -> None:
        if warning != TOO_FAST:  # its publisher or the network may be the cause
            super()._warn_once(warning)

    def _opened(self, header: pb.StreamHeader) -> tuple["ForwardedStream", Source]:
        from evrun.media.video.decoding.forwarded import ForwardedStream

        matrix = enum_in(ColorMatrix, header, "color_matrix")
        stream = ForwardedStream(header, self.source, self._most_pixels)
        return stream, dataclasses.replace(self.source, color_matrix=matrix)

    def _raw_pictures(self, frame: pb.RawFrame) -> Iterator["Picture | Loss"]:
        from evrun.media.video.decoding.pictures import Picture

        fields = fields_in(frame, self._most_pixels)
        yield from losses("dropped", frame.dropped_before)
        yield from losses("failed", frame.failed_before)
        yield Picture(arrived=time.monotonic(), **fields)

    def _out_of_place(self, request: PublishRequest) -> InvalidRequest:
        return refusal(self.source, f"sent a {request.WhichOneof('kind')!r} where none belongs")


class RecordingReader(ForwardedReader):
    """It drops nothing, so its sender must wait for `on_taken`, which is told each size."""

    def __init__(
        self,
        name: str,
        most_pixels: int,
        on_header: Callable[[Size], None],
        on_taken: Callable[[int], None],
    ) -> None:
        self._requests = queue.SimpleQueue[bytes | None]()
        self._on_taken = on_taken
        super().__init__(name, False, most_pixels, on_header)

    def put(self, request: bytes) -> None:
        self._requests.put(request)

    def stop(self) -> None:
        super().stop()
        self._requests.put(None)

    def _read_recording(self) -> None:
        from evrun.media.video.decoding.forwarded import ForwardedRecording
        from evrun.media.video.decoding.recordings.playback import Playback

        if (request := self._next()).HasField("header"):
            stream, source = self._opened(header := request.header)
            self._on_header((header.width, header.height))
            recording = ForwardedRecording(stream, header.frame_ticks, self._packets())
            self._pass_on(Playback(source, recording).pictures())
            return
        while request.HasField("frame"):
            self._pass_on(self._raw_pictures(request.frame))
            request = self._next()
        if not request.HasField("end"):
            raise self._out_of_place(request)
        self._pass_on(losses("failed", request.end.frames_left))

    def _packets(self) -> Iterator[pb.Packet | pb.RecordingEnd]:
        while (request := self._next()).HasField("packet"):
            yield request.packet
        if not request.HasField("end"):
            raise self._out_of_place(request)
        yield request.end

    def _next(self) -> PublishRequest:
        if (data := self._requests.get()) is None:
            raise Unavailable(f"{self.source.name!r} is closed")
        self._on_taken(len(data))
        return PublishRequest.FromString(data)


class LiveReader(ForwardedReader):
    """`put` never waits. What the decoder cannot keep up with is dropped."""

    def __init__(self, name: str, most_pixels: int, on_header: Callable[[Size], None]) -> None:
        self._current: tuple[ForwardedStream, PacketQueue] | None = None
        self._has_had_picture = False
        # Only the newest header is worth decoding.
        self._next = queue.Queue[tuple[pb.StreamHeader, "PacketQueue"] | Error](1)
        super().__init__(name, True, most_pixels, on_header)

    def put(self, data: bytes) -> None:
        try:
            self._put(PublishRequest.FromString(data))
        except Error as error:
            self._replace(error)
            self._stopping.set()

    def stop(self) -> None:
        super().stop()
        self._replace(Unavailable(f"{self.source.name!r} is closed"))

    def _put(self, request: PublishRequest) -> None:
        from evrun.media.video.decoding.live.packet_queue import PacketQueue

        if self._stopping.is_set():
            return
        match request.WhichOneof("kind"):
            case "header":
                packets = PacketQueue(self.policy, MOST_QUEUED_BYTES)
                stream, _ = self._opened(request.header)
                self._replace((request.header, packets))
                self._current = stream, packets
            case "packet" if self._current:
                (stream, packets), message = self._current, request.packet
                packets.count_dropped(message.dropped_before)
                packets.put(stream.packet_from(message), message.is_key, None)
            case "frame":
                self._pass_on(self._raw_pictures(request.frame))
            case "outage":
                self._end_current()
                self.frames.note_gap()
                self._set_state(State.RETRYING, request.outage[:1000], None)
            case _:
                raise self._out_of_place(request)

    def _replace(self, item: tuple[pb.StreamHeader, "PacketQueue"] | Error) -> None:
        self._end_current()
        with self._next.mutex:
            self._next.queue.clear()
        self._next.put_nowait(item)

    def _end_current(self) -> None:
        if self._current:
            self._current[1].abandon(_Replaced())
            self._current = None

    def _read(self) -> None:
        while not isinstance(item := self._next.get(), Error):
            header, packets = item
            self._on_header((header.width, header.height))
            while self._decode(header, packets):
                pass
        raise item

    def _decode(self, header: pb.StreamHeader, packets: "PacketQueue") -> bool:
        """Says whether to go on with these packets, and a new decoder."""
        from evrun.media.video.decoding.decoder import Decoder
        from evrun.media.video.decoding.live.stream import decoded

        stream, source = self._opened(header)
        if self._has_opened:
            self.frames.note_gap()
        queued = iter(lambda: packets.take(_NO_STALL_SECONDS), None)
        pictures = decoded(queued, Decoder(stream.new_stream(), source), source.name)
        try:
            self._pass_on(self._unless_undecodable(pictures, header))
        except DeadlineExceeded as error:  # none has given a picture for a long while
            self._set_state(State.RETRYING, str(error), None)
        except _Replaced as replaced:
            replaced.__traceback__ = None  # its queue holds it, and it would hold the decoder
            return False
        return True

    def _unless_undecodable(
        self, pictures: Iterator["Picture | Loss"], header: pb.StreamHeader
    ) -> Iterator["Picture | Loss"]:
        """A camera that has worked may recover, but one that never did is a mistake."""
        failures = 0
        for picture in () if self._has_had_picture else pictures:
            yield picture
            if not isinstance(picture, str):
                self._has_had_picture = True
                break
            if (failures := failures + (picture == "failed")) == _MOST_FAILURES_AT_FIRST:
                codec = pb.Codec.Name(header.codec).removeprefix("CODEC_")
                raise refusal(
                    self.source,
                    f"sends packets that are not {codec} video, or are far larger than the "
                    f"{header.width}x{header.height} that it declares",
                )
        yield from pictures
