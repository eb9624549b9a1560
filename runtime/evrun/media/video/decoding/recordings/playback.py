"""Opens a recording or a photograph, decodes it to its end, and reports what is lost."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.video.frame import PictureType

from evrun.errors import InvalidRequest
from evrun.media.video.decoding.decoder import Decoder, open_container, video_stream
from evrun.media.video.decoding.pictures import Picture
from evrun.media.video.decoding.recordings import photographs
from evrun.media.video.decoding.recordings.losses import LossDetector, TimedFrame
from evrun.media.video.decoding.recordings.packets import CheckedPacket, PacketReader
from evrun.media.video.decoding.recordings.truncation import Truncation, truncation_of
from evrun.media.video.source import Source, kind_of, refusal
from evrun.media.video.stats import Loss, log

_GUESS_TIMES = 1  # AVFMT_FLAG_GENPTS
_MOST_B_FRAMES = 16
_MOST_PLACES_LOGGED = 5
_MOST_FRAMES_CUT_OFF = 1_000_000  # a damaged header can declare any number


@contextlib.contextmanager
def open_recording(source: Source) -> Iterator[tuple[int | None, Iterator[Picture | Loss]]]:
    """Gives the number of frames that the file declares, and one item for each frame."""
    path = os.fspath(source.location)
    if os.path.isdir(path):
        raise refusal(source, "is a folder; name a video file in it")
    if os.path.isfile(path) and not os.path.getsize(path):
        raise refusal(source, "is empty; copy or record it again")
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    if is_readable and kind_of(source) == "file" and photographs.is_photograph(path):
        count = photographs.frame_count(path)
        yield count, photographs.pictures(source, count)
        return
    with _open(source) as container:
        stream = video_stream(container, source)
        playback = _Playback(source, container, stream)
        yield playback.packets.expected_count(), playback.pictures()


def _open(source: Source) -> InputContainer:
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


class _Playback:
    def __init__(self, source: Source, container: InputContainer, stream: av.VideoStream) -> None:
        self._source = source
        self._path = os.fspath(source.location)
        self._stream = stream
        self.packets = PacketReader(container, stream, self._path)
        self._decoder = _decoder(stream, source, is_pipelined=True)
        self._losses = LossDetector(self._decoder.codec, self.packets.period)
        self._truncation: Truncation | None = None
        self._places_logged = 0

    def pictures(self) -> Iterator[Picture | Loss]:
        source, packets = self._source, self.packets
        shown = lost = 0  # the second counts those since the last one shown
        for number, picture in enumerate(self._decoded()):
            if isinstance(picture, str):
                lost += 1
            else:
                self._report(lost, "before frame", number)
                shown, lost = shown + 1, 0
            yield picture
        if self._truncation:
            left = packets.index.frames_left() or packets.frames_short() or 0
            left += self._truncation is Truncation.IN_FRAME
            for _ in range(min(left, _MOST_FRAMES_CUT_OFF)):
                yield "failed"
            doubt = ", or its size is not {}x{}".format(*source.size) if source.size else ""
            raise refusal(source, f"was cut short after {_frames(shown)}{doubt}")
        if not shown:
            raise refusal(source, "has no frame that can be decoded")
        # A loss at the end is an error, since no frame follows to carry `discontinuity`. The
        # exception is one bad frame at the end of a complete index.
        if packets.ends_in_errors or lost > packets.is_indexed:
            raise refusal(source, f"is damaged or was cut short after {_frames(shown)}")
        self._report(lost, "after frame", number - lost)

    def _report(self, lost: int, where: str, number: int) -> None:
        if lost and self._places_logged < _MOST_PLACES_LOGGED:
            self._places_logged += 1
            is_last = self._places_logged == _MOST_PLACES_LOGGED
            more = "; further damage is only counted" if is_last else ""
            name, frames = self._source.name, _frames(lost)
            log.warning("%r is damaged: %s lost %s %d%s", name, frames, where, number, more)

    def _decoded(self) -> Iterator[Picture | Loss]:
        """B-frames wait for the later frame that they are predicted from, which may be damaged."""
        held: list[TimedFrame] = []
        for timed in self._outcomes():
            if timed:
                held.append(timed)
                is_b = timed.frame.pict_type == PictureType.B and self._decoder.codec.has_b_frames
                if is_b and len(held) < _MOST_B_FRAMES:
                    continue
            self._decoder.is_damaged |= not timed or timed.is_doubtful
            yield from map(self._picture, held)
            held.clear()
            if not timed:
                self._decoder.is_damaged = True
                yield "failed"
        yield from map(self._picture, held)

    def _picture(self, timed: TimedFrame) -> Picture | Loss:
        tick, pts = self._stream.time_base, None
        if tick and timed.ticks is not None:
            pts = timed.ticks * tick.numerator / tick.denominator
        return self._decoder.picture(timed.frame, pts, time.monotonic(), timed.is_doubtful)

    def _outcomes(self) -> Iterator[TimedFrame | None]:
        decoder, losses = self._decoder, self._losses
        for checked in self._whole_packets():
            losses.add_packet(checked)
            if (frames := decoder.frames(checked.packet)) is None:
                # An error comes late by the packets that other threads have taken since.
                losses.note_failure(losses.count - 1 - decoder.codec.delay)
            for frame in frames or ():
                yield from losses.add_frame(frame)
            if not frames:
                yield from losses.give_up_oldest()
        if self._truncation:
            losses.note_cut()
        for frame in itertools.chain(decoder.frames(None) or (), self._second_try()):
            yield from losses.add_frame(frame)
        yield from losses.give_up_all()

    def _whole_packets(self) -> Iterator[CheckedPacket]:
        """Stays one packet behind, so as to leave out the one that a truncated file ends in."""
        last = None
        for checked in self.packets:
            if last:
                yield last
            last = checked
        if last:
            self._truncation = truncation_of(self._path, self.packets, last.packet)
            if self._truncation is not Truncation.IN_FRAME:
                yield last

    def _second_try(self) -> Iterator[av.VideoFrame]:
        """Decodes the end again, since PyAV abandons its threads' last frames if one is bad."""
        losses = self._losses
        if (start := losses.restart_point()) is None or not os.path.isfile(self._path):
            return
        with _open(self._source) as container:
            stream = video_stream(container, self._source)
            decoder = _decoder(stream, self._source, is_pipelined=False)
            packets = PacketReader(container, stream, self._path)
            for number, checked in itertools.islice(enumerate(packets), start, losses.count):
                checked.packet.pts = number
                if (frames := decoder.frames(checked.packet)) is None:
                    losses.note_failure(number)
                yield from filter(losses.awaits, frames or ())
            yield from filter(losses.awaits, decoder.frames(None) or ())


def _decoder(stream: av.VideoStream, source: Source, *, is_pipelined: bool) -> Decoder:
    # MJPEG's decoder hides damage without this. Others would stop at a camera's faulty metadata.
    if stream.codec_context.name == "mjpeg":
        stream.codec_context.options = {"err_detect": "explode"}
    return Decoder(stream, source, is_pipelined=is_pipelined)


def _frames(count: int) -> str:
    return f"{count} frame{'' if count == 1 else 's'}"
