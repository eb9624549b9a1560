"""Reads a recording's packets, and notes what is amiss around them and after the last."""

import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from evrun.media.video.decoding.gaps import Index, Skips

# In these, packets lie end to end, so that other bytes mean something.
_DENSE_FORMATS = ("avi", "flv", "matroska", "mov", "mpeg", "mpegts", "yuv4mpegpipe")
_DECLARE_DURATION = ("flv", "matroska")
# In bare H.264 and H.265, zeros may only pad the room before a start code.
_BLANK = re.compile(bytes(256) + rb"[^\0\1]")
_SEAM_PACKETS = 2
_USUAL_B_FRAMES = 3
_LATE_SECONDS = 0.3
_MOST_ERRORS_IN_A_ROW = 16
_UNKNOWN_COUNT = 1 << 30  # what a muxer that cannot seek puts in the header
# What a whole file may have after its last packet: an index, tags, or a camera's own trailer.
_EDGE_BYTES, _TRAILER_BYTES, _INDEX_BYTES_A_KEY, _INDEX_BYTES_A_PACKET = 31, 8192, 32, 32


class Flag(Enum):
    CORRUPT = auto()  # the demuxer has noticed a loss in the packet, or next to it
    SEAM = auto()  # the same just before a key frame, where two whole streams may have been joined
    BEFORE_GAP = auto()  # damage seldom begins on a packet's edge


class Coded(NamedTuple):
    """A frame's packet, and what is known to be amiss around it."""

    packet: "av.Packet[Any]"
    stamp: int | None  # its time, in the stream's ticks
    missing: int | None  # frames before it, if an index can tell
    follows_skip: bool
    flag: Flag | None


def demux(container: InputContainer, errors: list[Exception]) -> Iterator["av.Packet[Any]"]:
    """Of every stream. It goes on after an error, and leaves in `errors` those that ended it."""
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


def declared_count(stream: av.VideoStream) -> int:
    return stream.frames if stream.frames < _UNKNOWN_COUNT else 0


def period_of(stream: av.VideoStream) -> float:
    """From one frame to the next, in the stream's ticks."""
    return 1 / (float(stream.guessed_rate or 25) * float(stream.time_base or 1))


class Packets:
    """One stream's packets, with an account of the bytes and the time that all streams cover."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, path: str) -> None:
        self.format = container.format.name.partition(",")[0]
        self.largest = 0
        self.is_last_partial = False
        self.index = Index(stream)
        self.skips = Skips(container, path, period_of(stream))
        self._container = container
        self._stream = stream
        self._period = period_of(stream)
        self._most_step = 1 + _USUAL_B_FRAMES * stream.codec_context.has_b_frames
        self._latest: int | None = None  # of the stamps since the last key frame
        self._errors: list[Exception] = []
        self._count = self._all_count = self._keys = 0
        self._ends: dict[int, int] = {}  # of each stream, in its ticks
        self._first: av.Packet[Any] | None = None
        self._last_position = self._end_position = 0

    def __iter__(self) -> Iterator[Coded]:
        wanted, held = self._stream.index, deque[Coded]()
        for packet in demux(self._container, self._errors):
            self._first = self._first or packet
            if packet.stream_index == wanted:
                if packet.is_keyframe:
                    held = deque(map(_at_seam, held))
                periods = self._periods_before(packet)
                coded = self._coded(packet, periods)
                is_gap = coded.missing or (coded.follows_skip and round(periods) > self._most_step)
                if is_gap and held and not held[-1].flag:
                    held[-1] = held[-1]._replace(flag=Flag.BEFORE_GAP)
                held.append(coded)
            else:
                self.skips.add_other(packet)
            self._count_in(packet)
            if len(held) > _SEAM_PACKETS:
                yield held.popleft()
        yield from held

    @property
    def is_indexed(self) -> bool:
        """Whether an index lists every frame, so that nothing else need be asked about the end."""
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
        """Less than a frame that makes no sense is a trailer."""
        is_trailer = 0 < self.tail < self._end_position / (self._count + 1)
        return bool(self._errors) and not is_trailer

    def frames_short(self) -> int | None:
        """Between the last packet and the declared end. None if FFmpeg only estimates that."""
        stream = self._stream
        if self._declares_duration:  # of the longest stream
            seconds = (self._container.duration or 0) / av.time_base - self.seconds_reached
            short = seconds / float(stream.time_base or 1)
        elif declared_count(stream) >= self._count * self._period / 2 > 0:  # it counts ticks
            short = stream.frames - self._ends.get(stream.index, 0)
        else:
            return None
        return max(round(short / self._period), 0)

    def stops_early(self) -> bool:
        """A header may be wrong and a file may have a trailer, so neither is enough by itself."""
        frame_bytes = self._end_position / max(self._count, 1)
        spare = self.tail - _INDEX_BYTES_A_KEY * self._keys - self.skips.most_overhead
        if (short := self.frames_short()) is None:
            spare -= self.skips.padding(self._end_position, self.tail) + self.largest // 12
            has_tables = self.format not in ("mpegts", "mpeg")
            return spare > _TRAILER_BYTES + has_tables * _INDEX_BYTES_A_PACKET * self._all_count
        if not (short and self._declares_duration):
            return bool(short)
        if self.tail <= _EDGE_BYTES:  # it lacks even what would close it
            return short > 1
        return spare > min(short * frame_bytes / 3, _TRAILER_BYTES)

    @property
    def _declares_duration(self) -> bool:
        """In other formats it is found from the packets, as it is here from a known bit rate."""
        container = self._container
        has_rate = any(s.codec_context and s.codec_context.bit_rate for s in container.streams)
        is_estimate = has_rate and self._stream.duration is not None
        return self.format in _DECLARE_DURATION and bool(container.duration) and not is_estimate

    def _periods_before(self, packet: "av.Packet[Any]") -> float:
        if (stamp := _stamp(packet)) is None:
            return 1
        before = stamp if self._latest is None else self._latest
        self._latest = stamp if packet.is_keyframe else max(stamp, before)
        return max((stamp - before) / self._period, 1)

    def _coded(self, packet: "av.Packet[Any]", periods: float) -> Coded:
        missing, stamp = self.index.missing_before(packet), _stamp(packet)
        if stamp is not None:
            stamp += self.index.lag
        if not self._count and missing is None:
            missing = self._frames_before_start()
        is_telling = self.format in _DENSE_FORMATS and not self.index.has_last
        follows_skip = self.skips.is_before(packet, periods, is_telling)
        self._count += 1
        self._keys += packet.is_keyframe
        is_blanked = self.format in ("h264", "hevc") and _BLANK.search(memoryview(packet))
        flag = Flag.CORRUPT if packet.is_corrupt or is_blanked else None
        return Coded(packet, stamp, missing, follows_skip, flag)

    def _frames_before_start(self) -> int | None:
        """A file that starts late, and after far more than a header, has lost its beginning."""
        container, stream, first = self._container, self._stream, self._first
        assert first
        seconds = (_stamp(first) or 0) * float(first.time_base or 0)
        frames = round(seconds / float(stream.time_base or 1) / self._period)
        spare = (first.pos or 0) - len(stream.codec_context.extradata or b"") - _TRAILER_BYTES
        has_attachments = any(
            s.type == "attachment" or s.disposition & Disposition.attached_pic
            for s in container.streams
        )
        is_late = self._declares_duration and seconds >= _LATE_SECONDS and not has_attachments
        return frames if is_late and spare > frames * _EDGE_BYTES else None

    def _count_in(self, packet: "av.Packet[Any]") -> None:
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
            length = packet.duration or (round(self._period) if number == self._stream.index else 0)
            self._ends[number] = max(self._ends.get(number, 0), stamp + length)


def _at_seam(coded: Coded) -> Coded:
    return coded._replace(flag=Flag.SEAM) if coded.packet.is_corrupt else coded


def _stamp(packet: "av.Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts
