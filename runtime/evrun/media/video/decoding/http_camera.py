"""Reads what an HTTP camera sends: a stream, HLS, or a still picture that has to be polled."""

import itertools
import math
import time
import zlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import av
from av.container import InputContainer

from evrun.errors import Error
from evrun.media.video.decoding.backlog import Backlog
from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.decoding.dialling import Packets, why_stream_ended
from evrun.media.video.decoding.http_files import Body, HttpFiles
from evrun.media.video.network.remote import Remote, Replayed
from evrun.media.video.source import refusal

_STILLS_A_SECOND = 2.0
_RECORDING = "is a recording, not a camera; download it, and open the file"
_ENDLESS = 64 << 20  # some live servers declare a huge length that they do not mean
_IN_BATCHES = ("hls", "mov", "matroska")
_PACE = 0.9  # a little faster than the camera, so that a lag shrinks
_MOST_SECONDS_AHEAD, _HLS_SECONDS_AHEAD = 12, 4
_OPTIONS = {
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    "protocol_whitelist": "rtp,udp",  # for an SDP; FFmpeg opens no HTTP of its own
}
# FFmpeg aborts if it tries to reuse a connection that is not its own.
_HLS_OPTIONS = {"http_persistent": "0", "http_multiple": "0", "live_start_index": "-1"}

_Fingerprint = tuple[int | None, int]


@dataclass
class History:
    """What a source's earlier connections gave, so that it is not given again."""

    start_of_download: _Fingerprint | None = None
    recent: deque[_Fingerprint] = field(default_factory=lambda: deque(maxlen=2000))


class HttpConnection:
    _body: Body

    def __init__(self, remote: Remote, backlog: Backlog, history: History) -> None:
        self._remote = remote
        self._backlog = backlog
        self._history = history
        self._files = HttpFiles(remote, backlog)
        self._started = time.monotonic()

    def open(self) -> InputContainer:
        files, home = self._files, self._remote.home
        self._body = body = files.get(home)
        container_format, options = None, _OPTIONS
        if body.is_playlist:
            container_format, options, body.name = "hls", options | _HLS_OPTIONS, home.text
        elif self._is_multipart and body.start.lstrip().startswith(b"--"):
            container_format = "mpjpeg"
        elif body.start[4:8] == b"ftyp" and (self._has_length or b"mdat" in body.start[:64]):
            # FFmpeg would download all of it, if its index is at its end.
            raise refusal(self._remote.source, _RECORDING)
        return open_container(body, container_format, options, io_open=files.open_nested)

    def packets(self, container: InputContainer, video: av.VideoStream) -> Packets:
        kind = container.format.name.partition(",")[0]
        if kind.endswith("_pipe") or kind == "gif" or (kind == "mjpeg" and self._has_length):
            return self._pictures(container)
        # The duration of a fragmented MP4 is only that of what has come so far.
        is_fragmented = kind == "mov" and b"mvex" in self._body.start
        is_file = self._has_length and kind not in ("hls", "sdp")
        if is_file or (container.duration and not is_fragmented):
            raise refusal(self._remote.source, _RECORDING)
        return self._stream(container, video, kind)

    def explain(self, error: av.FFmpegError | None, has_opened: bool) -> Error:
        return self._files.failure or why_stream_ended(self._remote.source, error, has_opened)

    def interrupt(self) -> None:
        self._files.closing.set()

    def close(self) -> None:
        self._files.close()

    @property
    def _is_multipart(self) -> bool:
        return self._body.headers.get_content_maintype() == "multipart"

    @property
    def _has_length(self) -> bool:
        length, headers = self._body.length, self._body.headers
        is_stored = "Last-Modified" in headers or "ETag" in headers
        return length is not None and (length < _ENDLESS or is_stored) and not self._is_multipart

    def _pictures(self, container: InputContainer) -> Packets:
        """One picture is a still. Several, end to end, are a stream."""
        packets = (packet for packet in container.demux() if packet.size)
        first = list(itertools.islice(packets, 2))
        # A JPEG may have a preview or a depth map after it.
        is_image = self._has_length and self._body.headers.get_content_type() == "image/jpeg"
        if len(first) == 1 or (first and is_image):
            yield from self._poll(bytes(first[0]))
        elif self._has_length and first:
            raise refusal(self._remote.source, _RECORDING)
        else:
            yield from ((packet, None) for packet in itertools.chain(first, packets))

    def _poll(self, picture: bytes) -> Packets:
        interval, asked = 1 / (self._remote.source.fps or _STILLS_A_SECOND), self._started
        while not self._files.failure:
            packet = av.Packet(picture)
            packet.is_keyframe = True
            yield packet, None
            asked = max(asked + interval, time.monotonic())
            self._backlog.excuse(asked - time.monotonic())
            self._files.closing.wait(asked - time.monotonic())
            picture = self._files.get(self._remote.home, {"Cache-Control": "no-cache"}).whole()

    def _stream(self, container: InputContainer, video: av.VideoStream, kind: str) -> Packets:
        history, files, clock = self._history, self._files, _Clock()
        first, repeats = None, set(history.recent)
        for packet in container.demux():
            if files.failure:
                return
            if kind == "mpjpeg" or not packet.size or packet.stream_index != video.index:
                yield packet, None
                continue
            if not first or kind == "hls":
                fingerprint = packet.pts, zlib.crc32(memoryview(packet))
                if (first := first or fingerprint) == history.start_of_download:
                    raise Replayed("source", f"{self._remote.source.name!r} {_RECORDING}")
            if kind == "hls":  # it starts at the newest segment, which may have been played
                if fingerprint in repeats:
                    continue
                history.recent.append(fingerprint)
                files.closing.wait(clock.due - time.monotonic() - _HLS_SECONDS_AHEAD)
            clock.advance(packet)
            yield packet, clock.due if kind in _IN_BATCHES else None
        # With no length and no duration, a recording shows only by its speed and its repeating.
        is_download = time.monotonic() - self._started < clock.seconds / 2
        if is_download and kind != "hls" and not files.failure:
            history.start_of_download = first


class _Clock:
    """Spreads out packets that come in batches. Taken at once, most would be dropped."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.due = -math.inf
        self._last: int | None = None

    def advance(self, packet: "av.Packet[Any]") -> None:
        ticks = packet.duration or 0
        if packet.dts is not None:
            ticks, self._last = 0 if self._last is None else packet.dts - self._last, packet.dts
        step, now = min(max(float(ticks * packet.time_base), 0), 1), time.monotonic()
        self.seconds += step
        self.due = min(max(self.due + _PACE * step, now), now + _MOST_SECONDS_AHEAD)
