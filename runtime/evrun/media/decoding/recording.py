"""Reads a video file, or a raw one, to its end."""

import os
import time
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from evrun.errors import InvalidRequest
from evrun.media.decoding.decoder import Decoder, open_container, video_stream
from evrun.media.decoding.reader import Picture
from evrun.media.decoding.truncation import is_cut_short, lacks_index
from evrun.media.source import Kind, Source, kind_of, refusal
from evrun.media.stats import Loss


class RecordingReader:
    def __init__(self, source: Source) -> None:
        self.total_frames: int | None = None
        self._source = source
        self._container = _open(source)
        self._is_cut_short = False
        self._damage: str | None = None

    def pictures(self) -> Iterator[Picture | Loss]:
        source = self._source
        stream = video_stream(self._container, source)
        self.total_frames = _frames_declared(self._container, stream)
        decoder, count = Decoder(stream, source), 0
        for picture in self._decoded(decoder, stream):
            count += not isinstance(picture, str)
            yield picture
        frames = f"{count} frame{'' if count == 1 else 's'}"
        if self._is_cut_short:
            raise refusal(source, f"was cut short after {frames}{_doubt_about_size(source)}")
        if self._damage:
            raise refusal(source, f"is damaged or was cut short after {frames} ({self._damage})")
        if not count:
            raise refusal(source, "has no frame that can be decoded")

    def interrupt(self) -> None:
        """A file keeps nobody waiting."""

    def close(self) -> None:
        self._container.close()

    def _decoded(self, decoder: Decoder, stream: av.VideoStream) -> Iterator[Picture | Loss]:
        for packet in self._whole_packets(stream):
            yield from decoder.decode(packet, time.monotonic())
        yield from decoder.finish(time.monotonic())

    def _whole_packets(self, stream: av.VideoStream) -> Iterator["av.Packet[Any]"]:
        """Stays one packet behind, so as to leave out the one that a truncated file ends in."""
        last = None
        try:
            for packet in self._container.demux(stream):
                if packet.size:
                    if last:
                        yield last
                    last = packet
        except av.FFmpegError as error:
            self._damage = error.strerror
        container_format = self._container.format.name
        self._is_cut_short = is_cut_short(self._source.location, container_format)
        if last and container_format == "yuv4mpegpipe":  # nothing follows its last frame
            self._is_cut_short = (last.pos or 0) + last.size < (self._container.size or 0)
        # A transport stream gives no lengths, so FFmpeg cannot mark a part of a picture there.
        if last and (last.is_corrupt or (self._is_cut_short and container_format == "mpegts")):
            self._is_cut_short = True
        elif last:
            yield last


def _open(source: Source) -> InputContainer:
    container_format, options = None, {}
    if source.size and kind_of(source) is Kind.RAW:
        container_format = "rawvideo"
        options = {
            "video_size": "{}x{}".format(*source.size),
            "pixel_format": "nv12" if source.format == "nv12" else "yuv420p",
            "framerate": str(source.fps or 25),
        }
    if os.path.isdir(source.location):
        raise refusal(source, "is a folder; name a video file in it")
    if os.path.isfile(source.location) and not os.path.getsize(source.location):
        raise refusal(source, "is empty; copy or record it again")
    try:
        # The prefix keeps a colon in the name from being read as a protocol.
        return open_container(f"file:{source.location}", container_format, options)
    except av.FFmpegError as error:
        failure = _why_unopened(source, error)
    raise failure  # out here, so that FFmpeg's error, which quotes the location, is not its context


def _why_unopened(source: Source, error: av.FFmpegError) -> InvalidRequest:
    if not os.path.exists(source.location):
        return refusal(source, "does not exist; check the path")
    if not os.access(source.location, os.R_OK):
        return refusal(source, "cannot be read; check its permissions")
    if os.path.isfile(source.location) and lacks_index(source.location):
        return refusal(
            source, "was cut short before its index, without which no frame can be found"
        )
    return refusal(source, f"is not a video in a known format, or is damaged ({error.strerror})")


def _frames_declared(container: InputContainer, stream: av.VideoStream) -> int | None:
    seconds = (container.duration or 0) / av.time_base
    return stream.frames or round(seconds * float(stream.average_rate or 0)) or None


def _doubt_about_size(source: Source) -> str:
    return ", or its size is not {}x{}".format(*source.size) if source.size else ""
