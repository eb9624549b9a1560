"""Opens a video file, a raw one or a photograph, or says why it cannot."""

import contextlib
import functools
import os
from collections.abc import Iterator

import av
from av.container import InputContainer

from evrun.errors import InvalidRequest
from evrun.media.video.decoding import photograph
from evrun.media.video.decoding.decoder import open_container, video_stream
from evrun.media.video.decoding.packets import declared_count
from evrun.media.video.decoding.playback import Playback
from evrun.media.video.decoding.reader import Picture
from evrun.media.video.source import Kind, Source, kind_of, refusal
from evrun.media.video.stats import Loss

_GUESS_TIMES = 1  # AVFMT_FLAG_GENPTS


class RecordingReader:
    def __init__(self, source: Source) -> None:
        self.total_frames: int | None = None
        self._source = source
        self._opened = contextlib.ExitStack()

    def pictures(self) -> Iterator[Picture | Loss]:
        source = self._source
        if os.path.isdir(source.location):
            raise refusal(source, "is a folder; name a video file in it")
        if os.path.isfile(source.location) and not os.path.getsize(source.location):
            raise refusal(source, "is empty; copy or record it again")
        if self._is_photograph():
            self.total_frames = photograph.frame_count(source)
            return photograph.pictures(source, self.total_frames)
        container = self._opened.enter_context(_open(source))
        stream = video_stream(container, source)
        self.total_frames = _frames_declared(container, stream)
        return Playback(source, container, stream, functools.partial(_open, source)).pictures()

    def interrupt(self) -> None:
        """A file keeps nobody waiting."""

    def close(self) -> None:
        self._opened.close()

    def _is_photograph(self) -> bool:
        path = os.fspath(self._source.location)
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
        return is_readable and kind_of(self._source) is Kind.FILE and photograph.is_one(path)


def _open(source: Source) -> InputContainer:
    container_format, options = None, {}
    if source.size and kind_of(source) is Kind.RAW:
        container_format = "rawvideo"
        options = {
            "video_size": "{}x{}".format(*source.size),
            "pixel_format": "nv12" if source.format == "nv12" else "yuv420p",
            "framerate": str(source.fps or 25),
        }
    try:
        # The prefix keeps a colon in the name from being read as a protocol.
        container = open_container(f"file:{source.location}", container_format, options)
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
    if os.path.isfile(source.location) and photograph.brand(os.fspath(source.location)):
        return refusal(
            source, "was cut short before its index, or that is damaged, so no frame can be found"
        )
    return refusal(source, f"is not a video in a known format, or is damaged ({error.strerror})")


def _frames_declared(container: InputContainer, stream: av.VideoStream) -> int | None:
    if stream.frames:
        return declared_count(stream) or None
    seconds = (container.duration or 0) / av.time_base
    return round(seconds * float(stream.average_rate or 0)) or None
