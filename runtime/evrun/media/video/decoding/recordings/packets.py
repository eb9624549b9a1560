"""Reads a recording's packets, and notes the signs of damage around them and after the last.

A "stamp" is a timestamp in the stream's ticks, and a "period" is the ticks between two frames.
"""

import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from evrun.media.video.decoding.recordings.skips import IndexTracker, SkipDetector

# In these, packets lie end to end, so bytes that belong to none are a sign of damage.
_DENSE_FORMATS = ("avi", "flv", "matroska", "mov", "mpeg", "mpegts", "yuv4mpegpipe")
_DECLARE_DURATION = ("flv", "matroska")
# In bare H.264 and H.265, zeros may only pad the room before a start code.
_BLANK = re.compile(bytes(256) + rb"[^\0\1]")
_SPLICE_PACKETS = 2
_USUAL_B_FRAMES = 3
_LATE_SECONDS = 0.3
_MOST_ERRORS_IN_A_ROW = 16
_UNKNOWN_COUNT = 1 << 30  # what a muxer that cannot seek puts in the header
# What a whole file may have after its last packet: an index, tags, or a camera's own trailer.
_EDGE_BYTES, _TRAILER_BYTES, _INDEX_BYTES_A_KEY, _INDEX_BYTES_A_PACKET = 31, 8192, 32, 32


class DamageSign(Enum):
    CORRUPT = auto()  # the demuxer has noticed a loss in the packet, or next to it
    SPLICE = auto()  # the same, but just before a key frame, as where two streams were joined
    BEFORE_GAP = auto()  # frames are missing after it, so its own end is probably damaged


class CheckedPacket(NamedTuple):
    """A frame's packet, and the signs of damage around it."""

    packet: "av.Packet[Any]"
    stamp: int | None  # its time, in the stream's ticks
    missing: int | None  # frames before it, if an index can tell
    follows_skip: bool
    sign: DamageSign | None
    is_discard: bool  # an edit list leaves it out


def demux(container: InputContainer, errors: list[Exception]) -> Iterator["av.Packet[Any]"]:
    """Gives all streams' packets, going on after errors. `errors` keeps those that ended it."""
    while len(errors) < _MOST_ERRORS_IN_A_ROW:
        try:
            for packet in container.demux():
                if packet.size:
                    errors.clear()
                    yield packet
            return
        except av.FFmpegError as error:
            errors.append(error)
        except IndexError:  # at the end, PyAV 18 flushes streams that it has never listed
            return


class PacketReader:
    """One stream's packets, with an account of the bytes and the time that all streams cover."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, path: str) -> None:
        self.format = container.format.name.partition(",")[0]
        self.largest = 0
        self.is_last_partial = False
        self.period = 1 / (float(stream.guessed_rate or 25) * float(stream.time_base or 1))
        self.index = IndexTracker(stream)
        self.skips = SkipDetector(container, path, self.period)
        self._container = container
        self._stream = stream
        self._most_step = 1 + _USUAL_B_FRAMES * stream.codec_context.has_b_frames
        self._latest: int | None = None  # of the stamps since the last key frame
        self._errors: list[Exception] = []
        self._count = self._all_count = self._keys = 0
        self._ends: dict[int, int] = {}  # of each stream, in its ticks
        self._first: av.Packet[Any] | None = None
        self._last_position = self._end_position = 0

    def __iter__(self) -> Iterator[CheckedPacket]:
        wanted, held = self._stream.index, deque[CheckedPacket]()
        for packet in demux(self._container, self._errors):
            self._first = self._first or packet
            if packet.stream_index == wanted:
                if packet.is_keyframe:
                    held = deque(map(_at_splice, held))
                periods = self._periods_before(packet)
                checked = self._check(packet, periods)
                is_jump = checked.follows_skip and round(periods) > self._most_step
                if (checked.missing or is_jump) and held and not held[-1].sign:
                    held[-1] = held[-1]._replace(sign=DamageSign.BEFORE_GAP)
                held.append(checked)
            else:
                self.skips.add_other(packet)
            self._add_to_totals(packet)
            if len(held) > _SPLICE_PACKETS:
                yield held.popleft()
        yield from held

    @property
    def is_indexed(self) -> bool:
        """Whether an index lists every frame. If so, it alone says whether the file is whole."""
        return self.index.has_last and self._stream.frames >= self._count

    @property
    def tail(self) -> int:
        """Bytes after the last packet."""
        if self.format not in _DENSE_FORMATS or not self._end_position:
            return 0
        return max((self._container.size or 0) - self._end_position, 0)

    @property
    def seconds_reached(self) -> float:
        ticks = {stream.index: float(stream.time_base or 0) for stream in self._container.streams}
        return max((end * ticks[number] for number, end in self._ends.items()), default=0)

    @property
    def ends_in_errors(self) -> bool:
        """Unreadable bytes at the end are only a trailer if they are less than a frame."""
        is_trailer = 0 < self.tail < self._end_position / (self._count + 1)
        return bool(self._errors) and not is_trailer

    def expected_count(self) -> int | None:
        """The frames that the file declares, or else those that fit in its duration."""
        if frames := self._stream.frames:
            return frames if frames < _UNKNOWN_COUNT else None
        seconds = (self._container.duration or 0) / av.time_base
        return round(seconds * float(self._stream.average_rate or 0)) or None

    def frames_short(self) -> int | None:
        """Frames between the last packet and the declared end. None if that end is an estimate."""
        stream = self._stream
        if self._declares_duration:  # of the longest stream
            seconds = (self._container.duration or 0) / av.time_base - self.seconds_reached
            short = seconds / float(stream.time_base or 1)
        elif _UNKNOWN_COUNT > stream.frames >= self._count * self.period / 2 > 0:
            short = stream.frames - self._ends.get(stream.index, 0)  # as in AVI, it counts ticks
        else:
            return None
        return max(round(short / self.period), 0)

    def stops_early(self) -> bool:
        """Weighs the declared length against the tail, since either can mislead by itself."""
        frame_bytes = self._end_position / max(self._count, 1)
        spare = self.tail - _INDEX_BYTES_A_KEY * self._keys - self.skips.most_overhead
        if (short := self.frames_short()) is None:
            spare -= self.skips.padding(self._end_position, self.tail) + self.largest // 12
            has_tables = self.format not in ("mpegts", "mpeg")
            return spare > _TRAILER_BYTES + has_tables * _INDEX_BYTES_A_PACKET * self._all_count
        if not (short and self._declares_duration):
            return bool(short)
        if self.tail <= _EDGE_BYTES:  # it lacks even the bytes that close a file
            return short > 1
        return spare > min(short * frame_bytes / 3, _TRAILER_BYTES)

    @property
    def _declares_duration(self) -> bool:
        """False where FFmpeg works the duration out, from the packets or from a bit rate."""
        container = self._container
        has_rate = any(s.codec_context and s.codec_context.bit_rate for s in container.streams)
        is_estimate = has_rate and self._stream.duration is not None
        return self.format in _DECLARE_DURATION and bool(container.duration) and not is_estimate

    def _periods_before(self, packet: "av.Packet[Any]") -> float:
        if (stamp := _stamp(packet)) is None:
            return 1
        before = stamp if self._latest is None else self._latest
        self._latest = stamp if packet.is_keyframe else max(stamp, before)
        return max((stamp - before) / self.period, 1)

    def _check(self, packet: "av.Packet[Any]", periods: float) -> CheckedPacket:
        missing, stamp = self.index.missing_before(packet), _stamp(packet)
        if stamp is not None:
            stamp += self.index.lag
        if not self._count and missing is None:
            missing = self._frames_before_start()
        can_tell = self.format in _DENSE_FORMATS and not self.index.has_last
        follows_skip = self.skips.follows_skip(packet, periods, can_tell)
        self._count += 1
        self._keys += packet.is_keyframe
        is_blanked = self.format in ("h264", "hevc") and _BLANK.search(memoryview(packet))
        sign = DamageSign.CORRUPT if packet.is_corrupt or is_blanked else None
        return CheckedPacket(packet, stamp, missing, follows_skip, sign, packet.is_discard)

    def _frames_before_start(self) -> int | None:
        """A file that starts late, and after far more than a header, has lost its beginning."""
        container, stream, first = self._container, self._stream, self._first
        assert first
        seconds = (_stamp(first) or 0) * float(first.time_base or 0)
        frames = round(seconds / float(stream.time_base or 1) / self.period)
        spare = (first.pos or 0) - len(stream.codec_context.extradata or b"") - _TRAILER_BYTES
        has_attachments = any(
            s.type == "attachment" or s.disposition & Disposition.attached_pic
            for s in container.streams
        )
        is_late = self._declares_duration and seconds >= _LATE_SECONDS and not has_attachments
        return frames if is_late and spare > frames * _EDGE_BYTES else None

    def _add_to_totals(self, packet: "av.Packet[Any]") -> None:
        size, number = packet.size, packet.stream_index
        self._all_count += 1
        self.largest = max(self.largest, size)
        self.is_last_partial = packet.is_corrupt
        if packet.pos is None or packet.pos == self._last_position:  # they share a page
            self._end_position += size
        else:
            self._last_position = packet.pos
            self._end_position = max(self._end_position, packet.pos + size)
        if (stamp := _stamp(packet)) is not None:
            length = packet.duration or (round(self.period) if number == self._stream.index else 0)
            self._ends[number] = max(self._ends.get(number, 0), stamp + length)


def _at_splice(checked: CheckedPacket) -> CheckedPacket:
    return checked._replace(sign=DamageSign.SPLICE) if checked.packet.is_corrupt else checked


def _stamp(packet: "av.Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts
