"""A camera's HTTP responses, as the files that FFmpeg reads: a stream, or the pieces of HLS."""

import base64
import contextlib
import gzip
import http.client
import re
import threading
from collections.abc import Mapping

import av

from evrun.errors import Error, Unavailable
from evrun.media.video.decoding.backlog import Backlog
from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.network.remote import Remote, no_video
from evrun.media.video.network.url import Url
from evrun.media.video.network.web import Web

_CHUNK = 1 << 16
_LARGEST_WHOLE = 64 << 20  # of a picture, a playlist or an encrypted segment
_LONGEST_SEGMENT_SECONDS = 60
_REFERENCE = re.compile(r'(?<=URI=")[^"\n]+|^[^#\s].*', re.MULTILINE)
_TARGET_DURATION = re.compile(r"#EXT-X-TARGETDURATION:\s*([0-9]{1,9})")


class HttpFiles:
    """What FFmpeg calls never raises, since PyAV would print some of those errors and lose others.
    The file ends instead, and `failure` says why."""

    def __init__(self, remote: Remote, backlog: Backlog) -> None:
        self.remote = remote
        self.failure: Error | None = None
        self.closing = threading.Event()
        self._backlog = backlog
        self._web = Web(remote, self._wait_for_turn)
        self._segment_seconds = 0
        self._qualities: list[str] = []  # FFmpeg can do without any one of these playlists
        self._responses: list[http.client.HTTPResponse] = []

    def get(self, url: Url, headers: Mapping[str, str] | None = None) -> "Body":
        self.require_open()
        url, response = self._web.get(url, headers or {})
        self._responses = [*(r for r in self._responses if not r.isclosed()), response]
        body = Body(self, response)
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
            self._backlog.excuse(2 * self._segment_seconds)
        return body

    def open_nested(self, location: str, flags: int, options: dict[str, str]) -> "Body":
        try:
            if location.startswith("data:"):
                return Body(self, None, _through_ffmpeg(location, {}))
            if not (url := Url.parse(location.removeprefix("crypto+"))):
                raise no_video(self.remote.source)
            headers = {}
            if "end_offset" in options:
                headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
            body = self.get(url, headers)
            if location.startswith("crypto+"):
                sealed = "crypto:data:video/mp2t;base64," + base64.b64encode(body.whole()).decode()
                body.unread = _through_ffmpeg(sealed, {k: options[k] for k in ("key", "iv")})
            return body
        except av.FFmpegError:
            failure: Error = no_video(self.remote.source)
        except Error as error:
            failure = error
        if not (location in self._qualities and isinstance(failure, Unavailable)):
            self.fail(failure)
            self._backlog.end(failure)  # FFmpeg would wait for the next segment
        return Body(self, None)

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
        self._backlog.excuse()

    def _absolute(self, reference: str, playlist: Url) -> str:
        """A key's reference may be to no server."""
        if re.match(r"data:|skd:", reference):
            return reference
        self.remote.follow(reference, playlist)
        return playlist.join(reference)


class Body:
    def __init__(
        self, files: HttpFiles, response: http.client.HTTPResponse | None, unread: bytes = b""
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
    """It has AES, which Python lacks."""
    with open_container(location, "data", options | {"protocol_whitelist": "crypto,data"}) as file:
        return b"".join(bytes(packet) for packet in file.demux())
