"""Decodes a recording or a photograph to its end, and reports what is lost."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

import av
from av.video.frame import PictureType

from evrun.media.video import stats
from evrun.media.video.decoding.decoder import BareStream, Decoder
from evrun.media.video.decoding.pictures import Picture
from evrun.media.video.decoding.recordings import photographs
from evrun.media.video.decoding.recordings.files import (
    Recording,
    RecordingFile,
    is_photograph,
    open_file,
)
from evrun.media.video.decoding.recordings.losses import LossDetector, TimedFrame
from evrun.media.video.source import Source, refusal
from evrun.media.video.stats import Loss, log

_MOST_B_FRAMES = 16
_MOST_PLACES_LOGGED = 5
_MOST_FRAMES_CUT_OFF = 1_000_000  # a damaged header can declare any number


@contextlib.contextmanager
def open_recording(source: Source) -> Iterator[tuple[int | None, Iterator[Picture | Loss]]]:
    """Gives the number of frames that the file declares, and one item for each frame."""
    if is_photograph(source):
        count = photographs.frame_count(os.fspath(source.location))
        yield count, photographs.pictures(source, count)
        return
    with open_file(source) as container:
        recording = RecordingFile(source, container)
        yield recording.reader.expected_count(), Playback(source, recording).pictures()


class Playback:
    def __init__(self, source: Source, recording: Recording) -> None:
        self._source, self._recording = source, recording
        self._decoder = _decoder(recording.stream, source, is_pipelined=True)
        self._losses = LossDetector(self._decoder.codec, recording.period)
        self._places_logged = 0

    def pictures(self) -> Iterator[Picture | Loss]:
        source = self._source
        number, shown, lost = -1, 0, 0  # the last counts those since the last one shown
        for picture in self._decoded():
            if isinstance(picture, str):
                number, lost = number + stats.frames_in(picture), lost + stats.frames_in(picture)
            else:
                self._report(lost, "before frame", number := number + 1)
                shown, lost = shown + 1, 0
            yield picture
        if (ending := self._recording.ending).is_cut:
            yield from stats.losses("failed", min(ending.frames_left, _MOST_FRAMES_CUT_OFF))
            doubt = ", or its size is not {}x{}".format(*source.size) if source.size else ""
            raise refusal(source, f"was cut short after {_frames(shown)}{doubt}")
        if not shown:
            raise refusal(source, "has no frame that can be decoded")
        # A loss at the end is an error, since no frame follows to carry `discontinuity`. The
        # exception is one bad frame at the end of a complete index.
        if ending.ends_in_errors or lost > ending.is_indexed:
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
            if not isinstance(timed, int):
                held.append(timed)
                is_b = timed.frame.pict_type == PictureType.B and self._decoder.codec.has_b_frames
                if is_b and len(held) < _MOST_B_FRAMES:
                    continue
            self._decoder.is_damaged |= isinstance(timed, int) or timed.is_doubtful
            yield from map(self._picture, held)
            held.clear()
            if isinstance(timed, int):
                self._decoder.is_damaged = True
                yield from stats.losses("failed", timed)
        yield from map(self._picture, held)

    def _picture(self, timed: TimedFrame) -> Picture | Loss:
        tick, pts = self._recording.time_base, None
        if tick and timed.ticks is not None:
            pts = timed.ticks * tick.numerator / tick.denominator
        return self._decoder.picture(timed.frame, pts, time.monotonic(), timed.is_doubtful)

    def _outcomes(self) -> Iterator[TimedFrame | int]:
        decoder, losses = self._decoder, self._losses
        for checked in self._recording.packets():
            losses.add_packet(checked)
            if (frames := decoder.frames(checked.packet)) is None:
                # An error comes late by the packets that other threads have taken since.
                losses.note_failure(losses.count - 1 - decoder.codec.delay)
            for frame in frames or ():
                yield from losses.add_frame(frame)
            if not frames:
                yield from losses.give_up_oldest()
        if self._recording.ending.is_cut:
            losses.note_cut()
        for frame in itertools.chain(decoder.frames(None) or (), self._second_try()):
            yield from losses.add_frame(frame)
        yield from losses.give_up_all()

    def _second_try(self) -> Iterator[av.VideoFrame]:
        """Decodes the end again, since PyAV abandons its threads' last frames if one is bad."""
        losses = self._losses
        if (start := losses.restart_point()) is None:
            return
        with self._recording.replay(start, losses.count) as replay:
            if not replay:
                return
            stream, packets = replay
            decoder = _decoder(stream, self._source, is_pipelined=False)
            for number, packet in enumerate(packets, start):
                packet.pts = number
                if (frames := decoder.frames(packet)) is None:
                    losses.note_failure(number)
                yield from filter(losses.awaits, frames or ())
            yield from filter(losses.awaits, decoder.frames(None) or ())


def _decoder(stream: av.VideoStream | BareStream, source: Source, *, is_pipelined: bool) -> Decoder:
    # MJPEG's decoder hides damage without this. Others would stop at a camera's faulty metadata.
    if stream.codec_context.name == "mjpeg":
        stream.codec_context.options |= {"err_detect": "explode"}
    return Decoder(stream, source, is_pipelined=is_pipelined)


def _frames(count: int) -> str:
    return f"{count} frame{'' if count == 1 else 's'}"
