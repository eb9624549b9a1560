"""Reads one connection to a live source."""

import threading
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from evrun.errors import DeadlineExceeded, Unavailable
from evrun.media.decoding.backlog import Backlog
from evrun.media.decoding.decoder import Decoder, video_stream
from evrun.media.decoding.dialling import dial, silence, stall
from evrun.media.decoding.reader import Picture
from evrun.media.source import Kind, Source, kind_of, refusal
from evrun.media.stats import Loss

_CLOSE_SECONDS = 0.2
_MOST_PACKETS_WITHOUT_PICTURE = 300


class LiveReader:
    """A second thread receives, so that packets are timed as they arrive, and so that nobody has
    to wait for a read that PyAV cannot interrupt. That read ends by itself: within `timeout`, or
    when a V4L2 driver gives up."""

    def __init__(self, source: Source, timeout: float, max_age: float | None) -> None:
        self.total_frames: int | None = None
        self._source = source
        self._timeout = timeout
        self._backlog = Backlog(max_age)
        self._decoder: Decoder | None = None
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
        raise (stall if self._decoder else silence)(self._source, self._timeout)

    def interrupt(self) -> None:
        self._backlog.end(Unavailable(f"{self._source.name!r} is closed"))

    def close(self) -> None:
        self.interrupt()
        self._receiver.join(_CLOSE_SECONDS)

    def _receive(self) -> None:
        source = self._source
        try:
            with dial(source, self._timeout) as container:
                self._backlog.end(self._receive_from(container))
        except BaseException as error:
            self._backlog.end(error)

    def _receive_from(self, container: InputContainer) -> BaseException:
        """Returns why the connection ended."""
        source = self._source
        stream = video_stream(container, source)
        if kind_of(source) is Kind.HTTP and container.duration:
            return refusal(source, "is a recording, not a camera; download it, and open the file")
        self._decoder = Decoder(stream, source)
        try:
            for packet in container.demux():  # all streams, or sound alone would keep us here
                if self._backlog.has_ended:
                    break
                if packet.size and packet.stream_index == stream.index:
                    self._backlog.put(packet, _is_key(packet, stream.codec_context.name))
        except av.ExitError:
            return stall(source, self._timeout)
        except av.FFmpegError as error:
            return Unavailable(f"{source.name!r} dropped the connection ({error.strerror})")
        return Unavailable(f"{source.name!r} dropped the connection")


def _is_key(packet: "av.Packet[Any]", codec: str) -> bool:
    if codec != "vp9":
        return packet.is_keyframe
    # FFmpeg flags none of these over RTP. After the profile come "show an old frame" and "not key".
    first = memoryview(packet)[0]
    return not first & (0b0110 if first & 0x30 == 0x30 else 0b1100)
