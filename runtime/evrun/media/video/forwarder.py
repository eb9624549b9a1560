"""Reads one source for a daemon to decode. Only what has no packets to forward is decoded here."""

import asyncio
import contextlib
import itertools
import math
import threading
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from evrun.media.video.raw_frames import raw_frame_of
from evrun.media.video.source import Source, refusal
from evrun.media.video.source_thread import SourceThread
from evrun.media.video.stats import Loss, frames_in
from evrun.media.video.url import without_hosts
from evrun.v1 import stream_pb2
from evrun.v1.pipeline_service_pb2 import PublishRequest

if TYPE_CHECKING:
    from evrun.media.video.decoding.live.stream import LiveStream
    from evrun.media.video.decoding.pictures import Picture

_READ_AHEAD = 4  # messages; a live source's packets then wait where they can be dropped
_TOO_FAST = "could not be sent to the daemon in time, so frames were skipped"


class _Stopped(Exception):
    """Ends the thread's work at once."""


class SourceForwarder(SourceThread):
    """Makes the requests of a Publish call. Its `error` is set before they end."""

    def __init__(self, source: Source, timeout: float, loops: bool = False) -> None:
        super().__init__(source, timeout, None, loops)
        self.has_sent_end = False
        self._requests = asyncio.Queue[tuple[PublishRequest | None, float]]()
        self._room = threading.Semaphore(_READ_AHEAD)
        self._call_on_loop = asyncio.get_running_loop().call_soon_threadsafe
        self.thread.start()

    async def take(self, since: float = -math.inf) -> PublishRequest | None:
        """Waits for a request. It leaves out live frames that arrived before `since`."""
        while True:
            request, arrived = await self._requests.get()
            self._room.release()
            if request is None:
                self._requests.put_nowait((None, math.inf))
            elif request.HasField("end"):
                self.has_sent_end = True
            if arrived >= since or not self.policy.is_live:
                return request

    def stop(self) -> None:
        super().stop()
        self._room.release()

    def _read(self) -> None:
        with contextlib.suppress(_Stopped):
            super()._read()

    def _read_recording(self) -> None:
        from evrun.media.video.decoding import forwarded
        from evrun.media.video.decoding.decoder import Decoder
        from evrun.media.video.decoding.recordings import files
        from evrun.media.video.decoding.recordings.playback import Playback, open_recording

        source = self.source
        if files.is_photograph(source):
            with open_recording(source) as (self.counters.total_frames, pictures):
                self._send_pictures(pictures)
            return
        with files.open_file(source) as container:
            recording = files.RecordingFile(source, container)
            self.counters.total_frames = recording.reader.expected_count()
            if recording.stream.codec_context.name not in forwarded.CODECS:
                self._send_pictures(Playback(source, recording).pictures())
                return
            packets = recording.packets()
            if not (first := next(packets, None)):
                raise refusal(source, "has no frame that can be decoded")
            decoder, kind = Decoder(recording.stream, source), container.format.name
            header = forwarded.header_of(decoder, source, recording.time_base, kind, first.packet)
            header.frame_ticks = recording.period
            self._note_running()
            self._put(PublishRequest(header=header))
            for checked in itertools.chain([first], packets):
                self._put(PublishRequest(packet=forwarded.message_of_recorded(checked)))
            ending = recording.ending._replace(frames_left=min(recording.ending.frames_left, 2**31))
            self._put(PublishRequest(end=stream_pb2.RecordingEnd(**ending._asdict())))

    def _read_connection(self, stream: "LiveStream") -> None:
        from evrun.media.video.decoding import forwarded

        packets = stream.packets()
        first = next(packets)
        assert stream.decoder
        if stream.decoder.codec.name not in forwarded.CODECS:
            self._send_pictures(stream.pictures(first))
            return
        kind, time_base = stream.container_format, stream.time_base
        header = forwarded.header_of(stream.decoder, self.source, time_base, kind, first.packet)
        self._note_running()
        self._put(PublishRequest(header=header))
        for queued in itertools.chain([first], packets):
            message = forwarded.message_of(queued.packet)
            if queued.dropped_before:
                message.dropped_before = queued.dropped_before
                self._warn_once(_TOO_FAST)
            self._put(PublishRequest(packet=message), queued.arrived)

    def _send_pictures(self, pictures: Iterable["Picture | Loss"]) -> None:
        lost = Counter[Loss]()
        try:
            for picture in pictures:
                self._note_running()
                if isinstance(picture, str):
                    lost[picture] += frames_in(picture)
                    continue
                self._warn_once(picture.warning)
                frame = raw_frame_of(picture)
                frame.dropped_before, frame.failed_before = lost["dropped"], lost["failed"]
                lost.clear()
                self._put(PublishRequest(frame=frame), picture.arrived)
        finally:
            if self._has_opened and not self.policy.is_live:
                self._put(PublishRequest(end=stream_pb2.RecordingEnd(frames_left=lost["failed"])))

    def _note_gap(self, reason: str) -> None:
        self._put(PublishRequest(outage=without_hosts(reason, self.source.location)))

    def _note_end(self) -> None:
        self._hand_over(None, math.inf)

    def _put(self, request: PublishRequest, arrived: float = math.inf) -> None:
        if not self._stopping.is_set():
            self._room.acquire()
        if self._stopping.is_set():
            raise _Stopped
        self._hand_over(request, arrived)

    def _hand_over(self, request: PublishRequest | None, arrived: float) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._call_on_loop(self._requests.put_nowait, (request, arrived))
