"""Receives and decodes a live source, from one connection to its loss."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

from evrun.errors import DeadlineExceeded, Error, Unavailable
from evrun.media.video.decoding.decoder import Decoder, as_fraction, video_stream
from evrun.media.video.decoding.live.http_input import HttpInput
from evrun.media.video.decoding.live.inputs import CameraInput, RtspInput, V4l2Input
from evrun.media.video.decoding.live.loop_input import LoopInput
from evrun.media.video.decoding.live.packet_queue import PacketQueue, QueuedPacket
from evrun.media.video.decoding.pictures import Picture
from evrun.media.video.dropping import DropPolicy
from evrun.media.video.network.remote import RemoteCamera, stall
from evrun.media.video.source import Source, is_live, kind_of
from evrun.media.video.stats import Loss, losses

_CLOSE_SECONDS = 0.2
_MOST_PACKETS_WITHOUT_PICTURE = 300


class LiveStream:
    """The caller's thread decodes, and a second one receives.

    So packets are timed as they arrive, and nobody has to wait for a read that PyAV cannot
    interrupt. That read ends by itself: within `timeout`, or when a V4L2 driver gives up.
    """

    def __init__(
        self, source: Source, timeout: float, policy: DropPolicy, remote: RemoteCamera | None
    ) -> None:
        self._source = source
        self._timeout = timeout
        self._queue = PacketQueue(policy)
        self.decoder: Decoder | None = None
        self.container_format = ""
        self.time_base: Fraction | None = None
        self._remote = remote
        self._input: CameraInput
        if not is_live(source):
            self._input = LoopInput(source, self._queue)
        elif not remote:
            self._input = V4l2Input(source, timeout)
        elif kind_of(source) == "rtsp":
            self._input = RtspInput(remote, self._queue)
        else:
            self._input = HttpInput(remote, self._queue)
        name = f"evrun {source.name} receiver"
        self._receiver = threading.Thread(target=self._receive, name=name, daemon=True)
        self._receiver.start()

    def packets(self) -> Iterator[QueuedPacket]:
        """Its errors are evrun's own, and hold no password. With the first, `decoder` is set."""
        while queued := self._queue.take(self._timeout):
            yield queued
        raise self._remote.timed_out() if self._remote else stall(self._source, self._timeout)

    def pictures(self, first: QueuedPacket | None = None) -> Iterator[Picture | Loss]:
        """Gives one item for each frame. `first` is a packet that was already taken."""
        packets = self.packets()
        first = first or next(packets)
        assert self.decoder
        yield from decoded(itertools.chain([first], packets), self.decoder, self._source.name)

    def interrupt(self) -> None:
        """From any thread: `pictures` stops waiting for the source."""
        self._queue.abandon(Unavailable(f"{self._source.name!r} is closed"))
        if self._input.connection:
            self._input.connection.interrupt()

    def close(self) -> None:
        self.interrupt()
        self._receiver.join(_CLOSE_SECONDS)
        self.decoder = None  # the last error's traceback would keep its pictures and threads

    def _receive(self) -> None:
        try:
            self._queue.end(self._receive_all())
        except BaseException as error:
            error.__context__ = None  # another library's error may quote the URL
            self._queue.end(error)
        finally:
            if self._input.connection:
                self._input.connection.close()

    def _receive_all(self) -> Error:
        """Returns why the connection ended."""
        try:
            with self._input.open() as container:
                stream = video_stream(container, self._source)
                self.container_format = container.format.name
                self.time_base = as_fraction(stream.time_base)
                self.decoder = Decoder(stream, self._source)
                # Every stream is read, or a camera that sends only sound would block this loop.
                for packet, due in self._input.packets(container, stream):
                    if self._queue.end_cause:
                        break
                    if packet.size and packet.stream_index == stream.index:
                        self._queue.put(packet, _is_key(packet, stream.codec_context.name), due)
        except av.FFmpegError as error:
            failure = self._input.explain(error, has_opened=bool(self.decoder))
        else:
            failure = self._input.explain(None, has_opened=True)
        failure.__context__ = None
        return failure


def decoded(
    packets: Iterable[QueuedPacket], decoder: Decoder, name: str
) -> Iterator[Picture | Loss]:
    since_picture = 0  # packets
    try:
        for queued in packets:
            yield from losses("dropped", queued.dropped_before)
            since_picture += 1
            for picture in decoder.decode(queued.packet, queued.arrived):
                since_picture = since_picture if isinstance(picture, str) else 0
                yield picture
            if since_picture > _MOST_PACKETS_WITHOUT_PICTURE:
                raise DeadlineExceeded(f"{name!r} sends video that cannot be decoded")
    finally:
        del decoder  # the last error's traceback would keep its pictures and threads


def _is_key(packet: "av.Packet[Any]", codec: str) -> bool:
    if codec != "vp9":
        return packet.is_keyframe
    # Over RTP, FFmpeg flags no VP9 key frame. In one, the two bits after the profile are 0.
    first = memoryview(packet)[0]
    return not first & (0b0110 if first & 0x30 == 0x30 else 0b1100)
