"""Decodes one video stream's packets."""

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from evrun.media.decoding.pictures import Pictures
from evrun.media.decoding.reader import Picture
from evrun.media.source import Source, is_live, refusal
from evrun.media.stats import Loss

# With about one a core, as FFmpeg would choose, cores idle while frames wait for their references.
FILE_THREADS = min((os.cpu_count() or 1) + 4, 16)
_MOST_HELD_BACK = 32
# PyAV 18 refuses tags that are not UTF-8 unless it is told this. PyAV 19 has no such argument.
_ANY_TAGS: Any = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def open_container(
    location: str,
    container_format: str | None,
    options: dict[str, str],
    timeout: float | None = None,
) -> InputContainer:
    container: InputContainer = av.open(
        location, "r", container_format, options, timeout=timeout, **_ANY_TAGS
    )
    return container


def video_stream(container: InputContainer, source: Source) -> av.VideoStream:
    # Cover art is not video, and FFmpeg would render a text file as some.
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams or container.format.name == "tty":
        raise refusal(source, "has no video in it")
    if not streams[0].codec_context:
        raise refusal(source, "has video in a codec that this FFmpeg cannot decode; convert it")
    return streams[0]


class Decoder:
    """It outlives the stream's container."""

    def __init__(self, stream: av.VideoStream, source: Source) -> None:
        self._codec = stream.codec_context
        # Threads that each take a frame are the fastest, but each holds a frame back.
        self._codec.thread_type = "SLICE" if is_live(source) else "AUTO"
        self._codec.thread_count = 0 if is_live(source) else FILE_THREADS
        self._pictures = Pictures(source)
        # The stream's ratio is the container's if that has one, which then overrules the codec's.
        declared = _fraction(stream.sample_aspect_ratio)
        is_containers = declared != _fraction(self._codec.sample_aspect_ratio)
        self._fixed_aspect = declared if is_containers else None
        self._aspect: Fraction | None = None
        self._recent_times: deque[int] = deque(maxlen=_MOST_HELD_BACK)
        self._shown_until: int | None = None
        self._failures_in_a_row = 0

    def decode(self, packet: "av.Packet[Any]", arrived: float) -> Iterator[Picture | Loss]:
        if packet.pts is not None and not packet.is_discard:
            self._recent_times.append(packet.pts)
        return self._decode(packet, arrived)

    def finish(self, arrived: float) -> Iterator[Picture | Loss]:
        """The frames that were held back. PyAV gives up at a bad one, and says nothing."""
        yield from self._decode(None, arrived)
        if self._shown_until is not None:
            missing = sum(time >= self._shown_until for time in self._recent_times)
            for _ in range(missing - self._failures_in_a_row):
                yield "failed"

    def _decode(self, packet: "av.Packet[Any] | None", arrived: float) -> Iterator[Picture | Loss]:
        try:
            frames = self._codec.decode(packet)
        except EOFError:
            return
        except av.FFmpegError:
            self._failures_in_a_row += 1
            yield "failed"
            return
        for frame in frames:
            self._failures_in_a_row = 0
            if frame.pts is not None:
                end = frame.pts + max(frame.duration or 0, 1)
                self._shown_until = max(end, self._shown_until or end)
            # PyAV hides a frame's own ratio, and the codec's is ahead by the frames held back.
            if frame.key_frame or not self._aspect:
                own = _fraction(self._codec.sample_aspect_ratio)
                self._aspect = self._fixed_aspect or own or Fraction(1)
            picture: Picture | Loss = "failed"
            with contextlib.suppress(av.FFmpegError):
                picture = self._pictures.of(frame, self._aspect, arrived)
            yield picture


def _fraction(ratio: Any) -> Fraction | None:
    """PyAV 18 gives a Fraction or None, and PyAV 19 a type of its own."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio > 0 else None
