"""Reads one connection to a live source."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import av

from evrun.errors import DeadlineExceeded, Error, Unavailable
from evrun.media.video.decoding.backlog import Backlog
from evrun.media.video.decoding.decoder import Decoder, video_stream
from evrun.media.video.decoding.dialling import Connection, DeviceConnection, RtspConnection
from evrun.media.video.decoding.http_camera import History, HttpConnection
from evrun.media.video.decoding.reader import Picture
from evrun.media.video.network.remote import Remote, stall
from evrun.media.video.source import Kind, Source, kind_of
from evrun.media.video.stats import Loss

_CLOSE_SECONDS = 0.2
_MOST_PACKETS_WITHOUT_PICTURE = 300


class LiveReader:
    """A second thread receives, so that packets are timed as they arrive, and so that nobody has
    to wait for a read that PyAV cannot interrupt. That read ends by itself: within `timeout`, or
    when a V4L2 driver gives up."""

    def __init__(
        self,
        source: Source,
        timeout: float,
        max_age: float | None,
        remote: Remote | None,
        history: History,
    ) -> None:
        self.total_frames: int | None = None
        self._source = source
        self._timeout = timeout
        self._backlog = Backlog(max_age)
        self._decoder: Decoder | None = None
        self._remote = remote
        self._connection: Connection
        if not remote:
            self._connection = DeviceConnection(source, timeout)
        elif kind_of(source) is Kind.RTSP:
            self._connection = RtspConnection(remote, self._backlog)
        else:
            self._connection = HttpConnection(remote, self._backlog, history)
        name = f"evrun {source.name} receiver"
        self._receiver = threading.Thread(target=self._receive, name=name, daemon=True)
        self._receiver.start()

    def pictures(self) -> Iterator[Picture | Loss]:
        fruitless = 0
        while arrival := self._backlog.take(self._timeout):
            assert self._decoder
            for _ in range(arrival.skipped):
                yield "dropped"
            fruitless += 1
            for picture in self._decoder.decode(arrival.packet, arrival.moment):
                fruitless *= isinstance(picture, str)
                yield picture
            if fruitless > _MOST_PACKETS_WITHOUT_PICTURE:
                raise DeadlineExceeded(f"{self._source.name!r} sends video that cannot be decoded")
        raise self._remote.silence() if self._remote else stall(self._source, self._timeout)

    def interrupt(self) -> None:
        self._backlog.abandon(Unavailable(f"{self._source.name!r} is closed"))
        self._connection.interrupt()

    def close(self) -> None:
        self.interrupt()
        self._receiver.join(_CLOSE_SECONDS)
        self._decoder = None  # the last error's traceback would keep its pictures and threads

    def _receive(self) -> None:
        try:
            with contextlib.closing(self._connection):
                self._backlog.end(self._receive_all())
        except BaseException as error:
            error.__context__ = None  # another library's error may quote the URL
            self._backlog.end(error)

    def _receive_all(self) -> Error:
        """Returns why the connection ended."""
        connection = self._connection
        try:
            with connection.open() as container:
                stream = video_stream(container, self._source)
                self._decoder = Decoder(stream, self._source)
                # All streams, or sound alone would keep us here.
                for packet, due in connection.packets(container, stream):
                    if self._backlog.has_ended:
                        break
                    if packet.size and packet.stream_index == stream.index:
                        self._backlog.put(packet, _is_key(packet, stream.codec_context.name), due)
        except av.FFmpegError as error:
            failure = connection.explain(error, has_opened=bool(self._decoder))
        else:
            failure = connection.explain(None, has_opened=True)
        failure.__context__ = None
        return failure


def _is_key(packet: "av.Packet[Any]", codec: str) -> bool:
    if codec != "vp9":
        return packet.is_keyframe
    # FFmpeg flags none of these over RTP. After the profile come "show an old frame" and "not key".
    first = memoryview(packet)[0]
    return not first & (0b0110 if first & 0x30 == 0x30 else 0b1100)
