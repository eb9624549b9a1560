"""Decodes an open recording to its end, and reports what is lost."""

import itertools
import os
import time
from collections.abc import Callable, Iterator

import av
from av.container import InputContainer
from av.video.frame import PictureType

from evrun.media.video.decoding.decoder import Decoder, video_stream
from evrun.media.video.decoding.ending import Ending, ending_of
from evrun.media.video.decoding.ledger import Ledger, Shown
from evrun.media.video.decoding.packets import Coded, Packets, period_of
from evrun.media.video.decoding.reader import Picture
from evrun.media.video.source import Source, refusal
from evrun.media.video.stats import Loss, log

_MOST_B_FRAMES = 16
_MOST_PLACES_LOGGED = 5
_MOST_FRAMES_CUT_OFF = 1_000_000  # a damaged header can declare any number


class Playback:
    def __init__(
        self,
        source: Source,
        container: InputContainer,
        stream: av.VideoStream,
        reopen: Callable[[], InputContainer],
    ) -> None:
        self._source = source
        self._path = os.fspath(source.location)
        self._stream = stream
        self._reopen = reopen
        self._packets = Packets(container, stream, self._path)
        self._decoder = _decoder(stream, source, is_pipelined=True)
        self._ledger = Ledger(self._decoder.codec, period_of(stream))
        self._ending = Ending.WHOLE
        self._places_logged = 0

    def pictures(self) -> Iterator[Picture | Loss]:
        source, packets = self._source, self._packets
        shown = lost = 0  # the second counts those since the last one shown
        for number, picture in enumerate(self._decoded()):
            if isinstance(picture, str):
                lost += 1
            else:
                self._report(lost, "before frame", number)
                shown, lost = shown + 1, 0
            yield picture
        if self._ending is not Ending.WHOLE:
            left = packets.index.frames_left() or packets.frames_short() or 0
            left += self._ending is Ending.CUT_IN_FRAME
            for _ in range(min(left, _MOST_FRAMES_CUT_OFF)):
                yield "failed"
            doubt = ", or its size is not {}x{}".format(*source.size) if source.size else ""
            raise refusal(source, f"was cut short after {_frames(shown)}{doubt}")
        if not shown:
            raise refusal(source, "has no frame that can be decoded")
        # No frame follows to bear the mark. But one bad frame at the end of an index is no cut.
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
        held: list[Shown] = []
        for shown in self._outcomes():
            if shown:
                held.append(shown)
                is_b = shown.frame.pict_type == PictureType.B and self._decoder.codec.has_b_frames
                if is_b and len(held) < _MOST_B_FRAMES:
                    continue
            self._decoder.is_damaged |= not shown or shown.is_doubtful
            yield from map(self._picture, held)
            held.clear()
            if not shown:
                self._decoder.is_damaged = True
                yield "failed"
        yield from map(self._picture, held)

    def _picture(self, shown: Shown) -> Picture | Loss:
        tick, pts = self._stream.time_base, None
        if tick and shown.ticks is not None:
            pts = shown.ticks * tick.numerator / tick.denominator
        return self._decoder.picture(shown.frame, pts, time.monotonic(), shown.is_doubtful)

    def _outcomes(self) -> Iterator[Shown | None]:
        decoder, ledger = self._decoder, self._ledger
        for coded in self._whole_packets():
            ledger.enter(coded)
            if (frames := decoder.frames(coded.packet)) is None:
                # An error comes late by the packets that other threads have taken since.
                ledger.fail(ledger.count - 1 - decoder.codec.delay)
            for frame in frames or ():
                yield from ledger.settle(frame)
            if not frames:
                yield from ledger.expire()
        if self._ending is not Ending.WHOLE:
            ledger.note_cut()
        for frame in itertools.chain(decoder.frames(None) or (), self._second_try()):
            yield from ledger.settle(frame)
        yield from ledger.close()

    def _whole_packets(self) -> Iterator[Coded]:
        """Stays one packet behind, so as to leave out the one that a truncated file ends in."""
        last = None
        for coded in self._packets:
            if last:
                yield last
            last = coded
        if last:
            self._ending = ending_of(self._path, self._packets, last.packet)
            if self._ending is not Ending.CUT_IN_FRAME:
                yield last

    def _second_try(self) -> Iterator[av.VideoFrame]:
        """PyAV abandons the frames that its threads hold at the end, if one of them is bad."""
        ledger = self._ledger
        if (start := ledger.restart()) is None or not os.path.isfile(self._path):
            return
        with self._reopen() as container:
            stream = video_stream(container, self._source)
            decoder = _decoder(stream, self._source, is_pipelined=False)
            again = itertools.islice(Packets(container, stream, self._path), start, ledger.count)
            for number, coded in enumerate(again, start):
                coded.packet.pts = number
                if (frames := decoder.frames(coded.packet)) is None:
                    ledger.fail(number)
                yield from filter(ledger.awaits, frames or ())
            yield from filter(ledger.awaits, decoder.frames(None) or ())


def _decoder(stream: av.VideoStream, source: Source, *, is_pipelined: bool) -> Decoder:
    # Or it would hide damage. Other decoders would then stop at a camera's faulty metadata too.
    if stream.codec_context.name == "mjpeg":
        stream.codec_context.options = {"err_detect": "explode"}
    return Decoder(stream, source, is_pipelined=is_pipelined)


def _frames(count: int) -> str:
    return f"{count} frame{'' if count == 1 else 's'}"
