"""Opens a container, chooses its video stream, and decodes that stream's packets."""

import os
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from evrun.media.video.decoding.pictures import Picture, PictureConverter
from evrun.media.video.source import Source, refusal
from evrun.media.video.stats import Loss

# FFmpeg would choose about one thread a core, and cores would idle while frames wait for others.
FILE_THREADS = min((os.cpu_count() or 1) + 4, 16)
NO_DECODING = {"codec_whitelist": "none"}  # or opening a file would decode its first frames
_STILLS = Disposition.still_image | Disposition.timed_thumbnails
_PREVIEW_FACTOR = 4
# PyAV 18 refuses tags that are not UTF-8 unless it is told this. PyAV 19 has no such argument.
_ANY_TAGS: Any = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def open_container(
    file: Any, demuxer: str | None, options: dict[str, str], **settings: Any
) -> InputContainer:
    container: InputContainer = av.open(file, "r", demuxer, options, **settings, **_ANY_TAGS)
    return container


def video_stream(container: InputContainer, source: Source) -> av.VideoStream:
    """The first, unless that is a thumbnail or a preview of another."""
    # Cover art is not video, and FFmpeg would render a text file as some.
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams or container.format.name == "tty":
        raise refusal(source, "has no video in it")
    moving = [s for s in streams if s.frames != 1 and not s.disposition & _STILLS] or streams
    largest = max(map(_area, moving))
    stream = next(s for s in moving if not 0 < _area(s) * _PREVIEW_FACTOR < largest)
    if not stream.codec_context:
        raise refusal(source, "has video in a codec that this FFmpeg cannot decode; convert it")
    return stream


class BareStream(NamedTuple):
    """Stands for a stream whose container is in another process."""

    codec_context: av.VideoCodecContext
    sample_aspect_ratio: Fraction | None


class Decoder:
    """Decodes one stream. It may be used after the stream's container has closed."""

    def __init__(
        self, stream: av.VideoStream | BareStream, source: Source, *, is_pipelined: bool = False
    ) -> None:
        self.codec = stream.codec_context
        # Threads that each take a frame are the fastest, but each holds a frame back.
        self.codec.thread_type = "AUTO" if is_pipelined else "SLICE"
        self.codec.thread_count = FILE_THREADS if is_pipelined else 0
        self.is_damaged = False  # since the last whole key frame
        self._converter = PictureConverter(source)
        # A pixel aspect that differs from the codec's comes from the container, and overrules it.
        declared = as_fraction(stream.sample_aspect_ratio)
        is_containers = declared != as_fraction(self.codec.sample_aspect_ratio)
        self.fixed_aspect = declared if is_containers else None
        self._aspect: Fraction | None = None
        self._seconds = 0.0  # in decoding, since the last picture

    def decode(self, packet: "av.Packet[Any]", arrived: float) -> Iterator[Picture | Loss]:
        """For a live source. A recording looks for lost frames between `frames` and `picture`."""
        if (frames := self.frames(packet)) is None:
            self.is_damaged = True
            yield "failed"
        for frame in frames or ():
            yield self.picture(frame, frame.time, arrived)

    def frames(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame] | None:
        """None for an error. Without a packet, the frames held back, as far as the first error."""
        started = time.perf_counter()
        try:
            return self.codec.decode(packet)
        except EOFError:
            return []
        except av.FFmpegError:
            return None
        finally:
            self._seconds += time.perf_counter() - started

    def picture(
        self, frame: av.VideoFrame, pts: float | None, arrived: float, is_doubtful: bool = False
    ) -> Picture | Loss:
        # PyAV hides a frame's own aspect, and the codec's changes early, so wait for a key frame.
        if frame.key_frame or not self._aspect:
            own = as_fraction(self.codec.sample_aspect_ratio)
            self._aspect = self.fixed_aspect or own or Fraction(1)
        is_inherited = self.is_damaged and not frame.key_frame
        self.is_damaged = frame.is_corrupt or is_doubtful or is_inherited
        started, self._seconds = time.perf_counter() - self._seconds, 0
        try:
            picture = self._converter.convert(frame, self._aspect, pts, arrived, self.is_damaged)
        except av.FFmpegError:
            return "failed"
        return picture._replace(decode_seconds=time.perf_counter() - started)


def _area(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def as_fraction(ratio: Any) -> Fraction | None:
    """PyAV 18 gives a Fraction or None, and PyAV 19 a type of its own."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio > 0 else None
