"""Reads what an HTTP camera sends: a stream, HLS, or a still picture that has to be polled."""

import base64
import contextlib
import gzip
import http.client
import itertools
import math
import re
import threading
import time
import zlib
from collections.abc import Mapping
from typing import Any

import av
from av.container import InputContainer

from evrun.errors import Error, Unavailable
from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.decoding.live.inputs import CameraInput, DuePackets, why_stream_ended
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from evrun.media.video.network.http_client import HttpClient
from evrun.media.video.network.remote import NotACamera, RemoteCamera, no_video
from evrun.media.video.source import refusal
from evrun.media.video.url import Url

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

_CHUNK = 1 << 16
_LARGEST_WHOLE = 64 << 20  # of a picture, a playlist or an encrypted segment
_LONGEST_SEGMENT_SECONDS = 60
_REFERENCE = re.compile(r'(?<=URI=")[^"\n]+|^[^#\s].*', re.MULTILINE)
_TARGET_DURATION = re.compile(r"#EXT-X-TARGETDURATION:\s*([0-9]{1,9})")


class HttpInput(CameraInput):
    _body: "_HttpFile"

    def __init__(self, remote: RemoteCamera, queue: PacketQueue) -> None:
        self._remote = remote
        self._queue = queue
        self._files = _HttpFiles(remote, queue)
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
            raise refusal(self._remote.source, _RECORDING)
        return open_container(body, demuxer, options, io_open=files.open_nested)

    def packets(self, container: InputContainer, video: av.VideoStream) -> DuePackets:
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

    def _pictures(self, container: InputContainer) -> DuePackets:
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

    def _poll(self, picture: bytes) -> DuePackets:
        interval, asked = 1 / (self._remote.source.fps or _STILLS_A_SECOND), self._started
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


class _HttpFiles:
    """Opens a camera's HTTP responses as files for FFmpeg: a stream, or the pieces of HLS.

    Nothing that FFmpeg calls may raise, since PyAV would print some of those errors and lose
    others. The file ends instead, and `failure` says why.
    """

    def __init__(self, remote: RemoteCamera, queue: PacketQueue) -> None:
        self.remote = remote
        self.failure: Error | None = None
        self.closing = threading.Event()
        self._queue = queue
        self._client = HttpClient(remote, self._wait_for_turn)
        self._segment_seconds = 0
        self._qualities: list[str] = []  # FFmpeg can do without any one of these playlists
        self._responses: list[http.client.HTTPResponse] = []

    def get(self, url: Url, headers: Mapping[str, str] | None = None) -> "_HttpFile":
        self.require_open()
        url, response = self._client.get(url, headers or {})
        self._responses = [*(r for r in self._responses if not r.isclosed()), response]
        body = _HttpFile(self, response)
        if body.is_playlist:
            text = body.whole().decode("utf-8-sig", "replace")
            # FFmpeg cannot know where a redirect has led.
            text = _REFERENCE.sub(lambda found: self._absolute(found[0], url), text)
            if seconds := _TARGET_DURATION.search(text):
                self._segment_seconds = min(int(seconds[1]), _LONGEST_SEGMENT_SECONDS)
            else:
                self._qualities = _REFERENCE.findall(text)
            body.unread = text.encode()
        else:
            self._queue.expect_silence(2 * self._segment_seconds)
        return body

    def open_nested(self, location: str, flags: int, options: dict[str, str]) -> "_HttpFile":
        try:
            if location.startswith("data:"):
                return _HttpFile(self, None, _through_ffmpeg(location, {}))
            if not (url := Url.parse(location.removeprefix("crypto+"))):
                raise no_video(self.remote.source)
            headers = {}
            if "end_offset" in options:
                headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
            body = self.get(url, headers)
            if location.startswith("crypto+"):
                encrypted = (
                    "crypto:data:video/mp2t;base64," + base64.b64encode(body.whole()).decode()
                )
                body.unread = _through_ffmpeg(encrypted, {k: options[k] for k in ("key", "iv")})
            return body
        except av.FFmpegError:
            failure: Error = no_video(self.remote.source)
        except Error as error:
            failure = error
        if not (location in self._qualities and isinstance(failure, Unavailable)):
            self.fail(failure)
            self._queue.end(failure)  # FFmpeg would wait for the next segment
        return _HttpFile(self, None)

    def fail(self, error: Error) -> None:
        error.__context__ = None  # another library's error may quote the URL
        self.failure = self.failure or error
        self.closing.set()

    def require_open(self) -> None:
        if self.closing.is_set():
            raise Unavailable(f"{self.remote.source.name!r} is closed")

    def close(self) -> None:
        for response in self._responses:
            response.close()

    def _wait_for_turn(self) -> None:
        self.require_open()
        self._queue.expect_silence()

    def _absolute(self, reference: str, playlist: Url) -> str:
        """Resolves and checks a playlist's reference. That of a key may name no server."""
        if re.match(r"data:|skd:", reference):
            return reference
        self.remote.follow(reference, playlist)
        return playlist.join(reference)


class _HttpFile:
    """One response's body, as a file that FFmpeg can read."""

    def __init__(
        self, files: _HttpFiles, response: http.client.HTTPResponse | None, unread: bytes = b""
    ) -> None:
        self.name = ""  # where FFmpeg reloads a playlist from
        self.headers = response.headers if response else http.client.HTTPMessage()
        self.length = response.length if response else None
        self.unread = unread
        self.start = b""  # the first chunk's worth that has been received
        self._files = files
        self._response = response
        is_zipped = response and self.headers.get("Content-Encoding") == "gzip"
        self._stream = gzip.GzipFile(fileobj=response) if is_zipped else response
        while len(self.start) < 16 and (more := self._receive()):
            self.unread += more

    @property
    def is_playlist(self) -> bool:
        return self.start.removeprefix(b"\xef\xbb\xbf").startswith(b"#EXTM3U")

    def read(self, size: int) -> bytes:
        try:
            self.unread = self.unread or self._receive()
        except Error as error:
            self._files.fail(error)
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def whole(self) -> bytes:
        data, self.unread = bytearray(self.unread), b""
        while more := self._receive():
            data += more
            if len(data) > _LARGEST_WHOLE:
                name = self._files.remote.source.name
                raise Unavailable(f"{name!r} sends a file of more than {_LARGEST_WHOLE >> 20} MiB")
        return bytes(data)

    def close(self) -> None:
        self._stream = None
        if self._response:
            self._response.close()

    def _receive(self) -> bytes:
        if not (self._stream and self._response):
            return b""
        with contextlib.ExitStack() as at_end:
            at_end.callback(self.close)
            self._files.require_open()
            try:
                data = self._stream.read1(_CHUNK)
            except Exception as error:  # of sockets, TLS, HTTP or gzip
                raise self._files.remote.dropped(error) from None
            if data:
                at_end.pop_all()
            elif self._response.length:
                raise self._files.remote.dropped()
        self.start += data[: _CHUNK - len(self.start)]
        return data


def _through_ffmpeg(location: str, options: dict[str, str]) -> bytes:
    """Reads a data: or crypto: URL. FFmpeg has AES, which Python lacks."""
    with open_container(location, "data", options | {"protocol_whitelist": "crypto,data"}) as file:
        return b"".join(bytes(packet) for packet in file.demux())
