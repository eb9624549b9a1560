"""Opens a video file, and reads the packets of its whole frames."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import av
from av.container import InputContainer

from evrun.errors import InvalidRequest
from evrun.media.video.decoding.decoder import (
    BareStream,
    as_fraction,
    open_container,
    video_stream,
)
from evrun.media.video.decoding.recordings import photographs
from evrun.media.video.decoding.recordings.packets import CheckedPacket, PacketReader
from evrun.media.video.decoding.recordings.truncation import Truncation, truncation_of
from evrun.media.video.source import Source, kind_of, refusal

_GUESS_TIMES = 1  # AVFMT_FLAG_GENPTS

Replay = tuple[av.VideoStream | BareStream, Iterator["av.Packet[Any]"]]


class Ending(NamedTuple):
    is_cut: bool = False
    frames_left: int = 0  # that the cut took
    ends_in_errors: bool = False
    is_indexed: bool = False


class Recording(Protocol):
    """A recording's packets, from its file or from the client that reads that."""

    @property
    def stream(self) -> av.VideoStream | BareStream: ...

    time_base: Fraction | None
    period: float
    ending: Ending  # once the packets have ended

    def packets(self) -> Iterator[CheckedPacket]: ...

    def replay(self, start: int, stop: int) -> contextlib.AbstractContextManager[Replay | None]:
        """Those packets again, with a stream that has decoded nothing. None if it cannot."""


class RecordingFile:
    def __init__(self, source: Source, container: InputContainer) -> None:
        self._source, self._path = source, os.fspath(source.location)
        self.stream = video_stream(container, source)
        self.reader = PacketReader(container, self.stream, self._path)
        self.time_base, self.period = as_fraction(self.stream.time_base), self.reader.period
        self.ending = Ending()

    def packets(self) -> Iterator[CheckedPacket]:
        """Stays one packet behind, so as to leave out the one that a truncated file ends in."""
        reader, last = self.reader, None
        for checked in reader:
            if last:
                yield last
            last = checked
        left, cut = 0, truncation_of(self._path, reader, last.packet) if last else None
        if cut:
            left = reader.index.frames_left() or reader.frames_short() or 0
            left += cut is Truncation.IN_FRAME
        self.ending = Ending(bool(cut), left, reader.ends_in_errors, reader.is_indexed)
        if last and cut is not Truncation.IN_FRAME:
            yield last

    @contextlib.contextmanager
    def replay(self, start: int, stop: int) -> Iterator[Replay | None]:
        if not os.path.isfile(self._path):
            yield None
            return
        with open_file(self._source) as container:
            again = RecordingFile(self._source, container)
            yield again.stream, (c.packet for c in itertools.islice(again.reader, start, stop))


def is_photograph(source: Source) -> bool:
    """Refuses a folder or an empty file."""
    path = os.fspath(source.location)
    if os.path.isdir(path):
        raise refusal(source, "is a folder; name a video file in it")
    if os.path.isfile(path) and not os.path.getsize(path):
        raise refusal(source, "is empty; copy or record it again")
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return is_readable and kind_of(source) == "file" and photographs.is_photograph(path)


def open_file(source: Source) -> InputContainer:
    demuxer, options = None, {}
    if source.size and kind_of(source) == "raw":
        demuxer = "rawvideo"
        options = {
            "video_size": "{}x{}".format(*source.size),
            "pixel_format": "nv12" if source.format == "nv12" else "yuv420p",
            "framerate": str(source.fps or 25),
        }
    try:
        # The prefix keeps a colon in the name from being read as a protocol.
        container = open_container(f"file:{source.location}", demuxer, options)
    except av.FFmpegError as error:
        failure = _why_unopened(source, error)
    else:
        container.flags &= ~_GUESS_TIMES  # PyAV's default, whose guesses can be out of order
        return container
    raise failure  # out here, so that FFmpeg's error, which quotes the location, is not its context


def _why_unopened(source: Source, error: av.FFmpegError) -> InvalidRequest:
    if not os.path.exists(source.location):
        return refusal(source, "does not exist; check the path")
    if not os.access(source.location, os.R_OK):
        return refusal(source, "cannot be read; check its permissions")
    if os.path.isfile(source.location) and photographs.brand(os.fspath(source.location)):
        return refusal(
            source, "was cut short before its index, or that is damaged, so no frame can be found"
        )
    return refusal(source, f"is not a video in a known format, or is damaged ({error.strerror})")
