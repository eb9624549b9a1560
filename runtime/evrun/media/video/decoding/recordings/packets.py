"""Reads a recording's packets, and notes the signs of damage around them and after the last.

After damage, a demuxer skips to the next place that it understands. It says so only in FFmpeg's
log, which belongs to the whole process and so stays off. A skip is therefore found from the file's
index, or from bytes that no packet accounts for.

A "stamp" is a timestamp in the stream's ticks, and a "period" is the ticks between two frames. A
"cell" is a transport stream's own fixed-size packet. A "seam" is where two streams were joined.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

# In these, packets lie end to end, so bytes that belong to none are a sign of damage.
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
CELLS = {188: 0, 192: 4, 204: 0}  # each size of cell, and the offset of its sync byte
_SYNC = b"\x47"
_CHUNK_HEADER_BYTES = 8  # an index may point at these, and a packet past them
_LEAST_SKIP_BYTES = 64
_PAGE_BYTES = 4096  # where packets share pages or are interleaved, positions are this coarse
_MOST_BYTES_SAMPLED = 1 << 20
_MOST_OTHERS = 1 << 16


class DamageSign(Enum):
    CORRUPT = auto()  # the demuxer has noticed a loss in the packet, or next to it
    SEAM = auto()  # the same just before a key frame, where two whole streams may have been joined
    BEFORE_GAP = auto()  # frames are missing after it, so its own end is probably damaged


class CheckedPacket(NamedTuple):
    """A frame's packet, and what is known to be amiss around it."""

    packet: "av.Packet[Any]"
    stamp: int | None  # its time, in the stream's ticks
    missing: int | None  # frames before it, if an index can tell
    follows_skip: bool
    sign: DamageSign | None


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
        self.index = _IndexTracker(stream)
        self.skips = _SkipDetector(container, path, self.period)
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
                    held = deque(map(_at_seam, held))
                periods = self._periods_before(packet)
                checked = self._check(packet, periods)
                is_jump = checked.follows_skip and round(periods) > self._most_step
                if (checked.missing or is_jump) and held and not held[-1].sign:
                    held[-1] = held[-1]._replace(sign=DamageSign.BEFORE_GAP)
                held.append(checked)
            else:
                self.skips.add_other(packet)
            self._add_to_totals(packet)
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
            short = stream.frames - self._ends.get(stream.index, 0)  # its "frames" are ticks
        else:
            return None
        return max(round(short / self.period), 0)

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
        follows_skip = self.skips.is_before(packet, periods, can_tell)
        self._count += 1
        self._keys += packet.is_keyframe
        is_blanked = self.format in ("h264", "hevc") and _BLANK.search(memoryview(packet))
        sign = DamageSign.CORRUPT if packet.is_corrupt or is_blanked else None
        return CheckedPacket(packet, stamp, missing, follows_skip, sign)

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


def _at_seam(checked: CheckedPacket) -> CheckedPacket:
    return checked._replace(sign=DamageSign.SEAM) if checked.packet.is_corrupt else checked


def _stamp(packet: "av.Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts


class _IndexTracker:
    """Follows a stream's packets through the index that the file had when it was opened."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.has_last = False  # whether it lists the last packet that was looked for
        self.lag = 0  # of a demuxer that tells the time by counting frames
        self._entries = stream.index_entries
        self._count = len(self._entries)  # the demuxer adds what it reads
        self._lists_frames = bool(stream.frames)  # and not just places to seek to
        self._next = 0
        self._passed = 0

    def missing_before(self, packet: "av.Packet[Any]") -> int | None:
        """How many listed frames were skipped just before this one. None if it cannot tell."""
        self.has_last = False
        while self._next < self._count and packet.pos is not None:
            entry = self._entries[self._next]
            if entry.size and entry.pos > packet.pos:
                break
            self._next += 1
            if entry.size and packet.pos - entry.pos <= _CHUNK_HEADER_BYTES:
                missing, self._passed, self.has_last = max(self._passed, 0), 0, True
                if missing and packet.dts is not None:
                    self.lag = entry.timestamp - packet.dts
                return missing if self._lists_frames else None
            self._passed += bool(entry.size) and self._lists_frames
        self._passed -= 1
        return None

    def frames_left(self) -> int:
        left = range(self._next, self._count if self.has_last else 0)
        return sum(bool(e.size) and not e.is_discard for e in map(self._entries.__getitem__, left))


class _SkipDetector:
    """Compares the bytes from one frame to the next with those that packets account for."""

    def __init__(self, container: InputContainer, path: str, period: float) -> None:
        self.most_overhead = 0
        self._period = period
        self._path = path if os.path.isfile(path) else None
        self._position: int | None = None
        self._read = 0
        self._due = 0.0  # the next frame's time of decoding, at the latest
        self._others: deque[tuple[int, int]] = deque(maxlen=_MOST_OTHERS)
        self._overhead = self._gaps_measured = 0
        name = container.format.name
        self._has_cells = name == "mpegts"
        is_paged = name == "mpeg" or (name == "mpegts" and len(container.streams) > 1)
        self._least = _PAGE_BYTES if is_paged else _LEAST_SKIP_BYTES

    def add_other(self, packet: "av.Packet[Any]") -> None:
        """Notes another stream's packet. It may be given before the frames that it lies behind."""
        previous = self._others[-1][0] if self._others else 0
        self._others.append((previous if packet.pos is None else packet.pos, packet.size))

    def is_before(self, packet: "av.Packet[Any]", periods: float, can_tell: bool) -> bool:
        """Whether bytes were skipped just before this frame, which is `periods` after the last.

        A pause adds overhead, so more is allowed for it. Without `can_tell`, it only keeps count.
        """
        is_late = (packet.dts or 0) > self._due
        self._due = (packet.dts or 0) + 1.5 * self._period
        if packet.pos is None or packet.pos == self._position:
            self._read, self._least = self._read + packet.size, _PAGE_BYTES
            return False
        start, read = self._position, self._read
        beside = sum(data.data_size for data in packet.iter_sidedata())  # such as transparency
        self._position, self._read = packet.pos, packet.size + beside
        while self._others and self._others[0][0] < packet.pos:
            read += self._others.popleft()[1]
        if start is None or not can_tell:
            return False
        length = packet.pos - start
        if self._has_cells:
            sizes = self.cell_sizes(start, length) if is_late else CELLS  # reading takes time
            if all(length % size for size in sizes):
                return True
        unread = length - read - length // 12  # less the headers of a transport stream
        if unread > self._least:
            unread -= self.padding(start, length)
        usual = self._overhead / max(self._gaps_measured, 1)
        is_skip = unread > self._least + 2 * (self.most_overhead + usual * periods)
        if not is_skip or round(periods) == 1:  # such as a stream that FFmpeg does not list
            self._overhead, self._gaps_measured = (
                self._overhead + max(unread, 0),
                self._gaps_measured + 1,
            )
            self.most_overhead = max(self.most_overhead, unread)
        return is_skip

    def padding(self, start: int, length: int) -> int:
        """Estimates the bytes that are a muxer's 0xFF. A pipe cannot be reread, so all count."""
        sample = self._sample(start, length)
        return sample.count(0xFF) * length // len(sample) if sample else length

    def cell_sizes(self, start: int, length: int) -> list[int]:
        """The sizes of cell for which every sync byte in these bytes is in its place."""
        sample = self._sample(start, length)
        return [size for size, sync in CELLS.items() if not sample[sync::size].strip(_SYNC)]

    def _sample(self, start: int, length: int) -> bytes:
        if not self._path or length <= 0:
            return b""
        with open(self._path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), min(length, _MOST_BYTES_SAMPLED), start)
