"""Opens a camera's HTTP responses as files for FFmpeg: a stream, or the pieces of HLS."""

import base64
import gzip
import http.client
import io
import re
import threading
from collections.abc import Mapping

import av

from evrun.errors import Error, Unavailable
from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from evrun.media.video.network.http_client import HttpClient
from evrun.media.video.network.remote import RemoteCamera, no_video
from evrun.media.video.url import Url

_CHUNK = 1 << 16
_LARGEST_WHOLE = 64 << 20  # of a picture, a playlist or an encrypted segment
_LONGEST_SEGMENT_SECONDS = 60
_REFERENCE = re.compile(r'(?<=URI=")[^"\n]+|^[^#\s].*', re.MULTILINE)
_TARGET_DURATION = re.compile(r"#EXT-X-TARGETDURATION:\s*([0-9]{1,9})")


class HttpFiles:
    """Nothing that FFmpeg calls may raise, since PyAV would print or lose the error.

    The file ends instead, and `failure` says why.
    """

    def __init__(self, remote: RemoteCamera, queue: PacketQueue) -> None:
        self.remote = remote
        self.failure: Error | None = None
        self.closing = threading.Event()
        self._queue = queue
        self._client = HttpClient(remote, self._wait_for_turn)
        self._segment_seconds = 0
        self._variants: list[str] = []  # FFmpeg can do without any one of these playlists
        self._responses: list[http.client.HTTPResponse] = []

    def get(self, url: Url, headers: Mapping[str, str] | None = None) -> "HttpFile":
        self.require_open()
        url, response = self._client.get(url, headers or {})
        self._responses = [*(r for r in self._responses if not r.isclosed()), response]
        body = HttpFile(self, response)
        if body.is_playlist:
            text = body.whole().decode("utf-8-sig", "replace")
            # Its references are made absolute, since FFmpeg cannot know where a redirect has led.
            text = _REFERENCE.sub(lambda found: self._absolute(found[0], url), text)
            if seconds := _TARGET_DURATION.search(text):
                self._segment_seconds = min(int(seconds[1]), _LONGEST_SEGMENT_SECONDS)
            else:
                self._variants = _REFERENCE.findall(text)
            body.unread = text.encode()
        else:
            self._queue.expect_silence(2 * self._segment_seconds)
        return body

    def open_nested(self, location: str, flags: int, options: dict[str, str]) -> object:
        """FFmpeg calls this for each playlist, segment and key of HLS."""
        try:
            if location.startswith("data:"):
                return io.BytesIO(_through_ffmpeg(location, {}))
            if not (url := Url.parse(location.removeprefix("crypto+"))):
                raise no_video(self.remote.source)
            headers = {}
            if "end_offset" in options:
                headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
            body = self.get(url, headers)
            if location.startswith("crypto+"):
                url_of_data = f"data:video/mp2t;base64,{base64.b64encode(body.whole()).decode()}"
                secret = {name: options[name] for name in ("key", "iv")}
                body.unread = _through_ffmpeg(f"crypto:{url_of_data}", secret)
            return body
        except av.FFmpegError:
            failure: Error = no_video(self.remote.source)
        except Error as error:
            failure = error
        if not (location in self._variants and isinstance(failure, Unavailable)):
            self.fail(failure)
            self._queue.end(failure)  # FFmpeg would wait for the next segment
        return io.BytesIO()

    def fail(self, error: Error) -> None:
        error.__context__ = None  # another library's error may quote the URL
        self.failure = self.failure or error
        self.closing.set()

    def require_open(self) -> None:
        if self.closing.is_set():
            raise Unavailable(f"{self.remote.source.name!r} is closed")

    def interrupt(self) -> None:
        self.closing.set()

    def close(self) -> None:
        for response in self._responses:
            response.close()

    def _wait_for_turn(self) -> None:
        self.require_open()
        self._queue.expect_silence()

    def _absolute(self, reference: str, playlist: Url) -> str:
        """Resolves and checks a playlist's reference. A key's may name no server."""
        if re.match(r"data:|skd:", reference):
            return reference
        self.remote.follow(reference, playlist)
        return playlist.join(reference)


class HttpFile:
    """One response's body, as a file that FFmpeg can read."""

    def __init__(self, files: HttpFiles, response: http.client.HTTPResponse) -> None:
        self.name = ""  # where FFmpeg reloads a playlist from
        self.headers, self.length = response.headers, response.length
        self.unread = b""
        self.start = b""  # its first bytes, up to `_CHUNK`, which tell its format
        self._files = files
        self._response = response
        is_zipped = self.headers.get("Content-Encoding") == "gzip"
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
        self._stream.close()
        self._response.close()

    def _receive(self) -> bytes:
        """Closes the response at its end, or at an error."""
        if self._stream.closed:
            return b""
        self._files.require_open()
        try:
            data = self._stream.read1(_CHUNK)
        except Exception as error:  # of sockets, TLS, HTTP or gzip
            self.close()
            raise self._files.remote.connection_lost(error) from None
        if not data:
            self.close()
            if self._response.length:  # bytes that were declared, and never came
                raise self._files.remote.connection_lost()
        self.start += data[: _CHUNK - len(self.start)]
        return data


def _through_ffmpeg(location: str, options: dict[str, str]) -> bytes:
    """Reads a data: or crypto: URL. FFmpeg has AES, which Python lacks."""
    with open_container(location, "data", options | {"protocol_whitelist": "crypto,data"}) as file:
        return b"".join(bytes(packet) for packet in file.demux())
