"""Reads what an HTTP camera sends: a stream, HLS, or a still picture that has to be polled."""

import itertools
import math
import time
import zlib
from typing import Any

import av
from av.container import InputContainer

from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.decoding.live.http_files import HttpFile, HttpFiles
from evrun.media.video.decoding.live.inputs import CameraInput, DuePackets
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from evrun.media.video.network.remote import NotACamera, RemoteCamera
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


class HttpInput(CameraInput):
    _body: HttpFile

    def __init__(self, remote: RemoteCamera, queue: PacketQueue) -> None:
        self.source, self._remote = remote.source, remote
        self._queue = queue
        self.connection = self._files = HttpFiles(remote, queue)
        self._started = time.monotonic()

    def open(self) -> InputContainer:
        files, home = self._files, self._remote.home
        self._body = body = files.get(home)
        demuxer, options = None, _OPTIONS
        if body.is_playlist:
            demuxer, options, body.name = "hls", options | _HLS_OPTIONS, home.text
        elif self._is_multipart and body.start.lstrip().startswith(b"--"):
            demuxer = "mpjpeg"
        elif body.start[4:8] == b"ftyp" and (self._has_length or b"mdat" in body.start[:64]):
            # FFmpeg would download all of it, if its index is at its end.
            raise refusal(self.source, _RECORDING)
        return open_container(body, demuxer, options, io_open=files.open_nested)

    def packets(self, container: InputContainer, video: av.VideoStream) -> DuePackets:
        kind = container.format.name.partition(",")[0]
        if kind.endswith("_pipe") or kind == "gif" or (kind == "mjpeg" and self._has_length):
            return self._pictures(container)
        # The duration of a fragmented MP4 is only that of what has come so far.
        is_fragmented = kind == "mov" and b"mvex" in self._body.start
        is_file = self._has_length and kind not in ("hls", "sdp")
        if is_file or (container.duration and not is_fragmented):
            raise refusal(self.source, _RECORDING)
        return self._stream(container, video, kind)

    @property
    def _is_multipart(self) -> bool:
        return self._body.headers.get_content_maintype() == "multipart"

    @property
    def _has_length(self) -> bool:
        length, headers = self._body.length, self._body.headers
        is_stored = "Last-Modified" in headers or "ETag" in headers
        return length is not None and (length < _ENDLESS or is_stored) and not self._is_multipart

    def _pictures(self, container: InputContainer) -> DuePackets:
        """One picture is a still. Several, end to end, are a stream."""
        packets = (packet for packet in container.demux() if packet.size)
        first = list(itertools.islice(packets, 2))
        # A JPEG may have a preview or a depth map after it.
        is_image = self._has_length and self._body.headers.get_content_type() == "image/jpeg"
        if len(first) == 1 or (first and is_image):
            yield from self._poll(bytes(first[0]))
        elif self._has_length and first:
            raise refusal(self.source, _RECORDING)
        else:
            yield from ((packet, None) for packet in itertools.chain(first, packets))

    def _poll(self, picture: bytes) -> DuePackets:
        interval, asked = 1 / (self.source.fps or _STILLS_A_SECOND), self._started
        while not self._files.failure:
            packet = av.Packet(picture)
            packet.is_keyframe = True
            yield packet, None
            asked = max(asked + interval, time.monotonic())
            self._queue.expect_silence(asked - time.monotonic())
            self._files.closing.wait(asked - time.monotonic())
            picture = self._files.get(self._remote.home, {"Cache-Control": "no-cache"}).whole()

    def _stream(self, container: InputContainer, video: av.VideoStream, kind: str) -> DuePackets:
        remote, files, pacer = self._remote, self._files, _Pacer()
        first, repeats = None, set(remote.recent_packets)
        for packet in container.demux():
            if files.failure:
                return
            if kind == "mpjpeg" or not packet.size or packet.stream_index != video.index:
                yield packet, None
                continue
            if not first or kind == "hls":
                identity = packet.pts, zlib.crc32(memoryview(packet))
                if (first := first or identity) == remote.start_of_download:
                    raise NotACamera("source", f"{remote.source.name!r} {_RECORDING}")
            if kind == "hls":  # it starts at the newest segment, which may have been played
                if identity in repeats:
                    continue
                remote.recent_packets.append(identity)
                files.closing.wait(pacer.due - time.monotonic() - _HLS_SECONDS_AHEAD)
            pacer.advance(packet)
            yield packet, pacer.due if kind in _IN_BATCHES else None
        # A recording with no length or duration is known by coming too fast, and then repeating.
        is_download = time.monotonic() - self._started < pacer.seconds / 2
        if is_download and kind != "hls" and not files.failure:
            remote.start_of_download = first


class _Pacer:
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
