"""Finds where a demuxer has skipped frames.

After damage, a demuxer skips to the next place that it understands. It says so only in FFmpeg's
log, which belongs to the whole process and so stays off. A skip is therefore found from the file's
index, or from bytes that no packet accounts for.
"""

import os
from collections import deque
from typing import Any

import av
from av.container import InputContainer

TS_PACKET_SIZES = {188: 0, 192: 4, 204: 0}  # of a transport stream, with the sync byte's offset
_SYNC = b"\x47"
_CHUNK_HEADER_BYTES = 8  # an index may point at these, and a packet past them
_LEAST_SKIP_BYTES = 64
_PAGE_BYTES = 4096  # where packets share pages or are interleaved, positions are this coarse
_MOST_BYTES_SAMPLED = 1 << 20
_MOST_OTHERS = 1 << 16


class IndexTracker:
    """Follows a stream's packets through the index that the file had when it was opened."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.has_last = False  # whether it lists the last packet that was looked for
        self.lag = 0  # ticks that a demuxer is behind, if it tells the time by counting frames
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


class SkipDetector:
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
        self._is_ts = name == "mpegts"
        is_paged = name == "mpeg" or (name == "mpegts" and len(container.streams) > 1)
        self._least = _PAGE_BYTES if is_paged else _LEAST_SKIP_BYTES

    def add_other(self, packet: "av.Packet[Any]") -> None:
        """Notes another stream's packet. It may come before frames that precede it in the file."""
        previous = self._others[-1][0] if self._others else 0
        self._others.append((previous if packet.pos is None else packet.pos, packet.size))

    def follows_skip(self, packet: "av.Packet[Any]", periods: float, can_tell: bool) -> bool:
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
        if self._is_ts:  # reading the file is slow, so it is done only where time has jumped
            sizes = self.ts_packet_sizes(start, length) if is_late else TS_PACKET_SIZES
            if all(length % size for size in sizes):
                return True
        unread = length - read - length // 12  # less the headers of a transport stream
        if unread > self._least:
            unread -= self.padding(start, length)
        usual = self._overhead / max(self._gaps_measured, 1)
        is_skip = unread > self._least + 2 * (self.most_overhead + usual * periods)
        if not is_skip or round(periods) == 1:  # overhead, or a stream that FFmpeg does not list
            self._overhead += max(unread, 0)
            self._gaps_measured += 1
            self.most_overhead = max(self.most_overhead, unread)
        return is_skip

    def padding(self, start: int, length: int) -> int:
        """Estimates the bytes that are a muxer's 0xFF. A pipe cannot be reread, so all count."""
        sample = self._sample(start, length)
        return sample.count(0xFF) * length // len(sample) if sample else length

    def ts_packet_sizes(self, start: int, length: int) -> list[int]:
        """The transport packet sizes for which every sync byte in this range is in its place."""
        sample = self._sample(start, length)
        return [size for size, at in TS_PACKET_SIZES.items() if not sample[at::size].strip(_SYNC)]

    def _sample(self, start: int, length: int) -> bytes:
        if not self._path or length <= 0:
            return b""
        with open(self._path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), min(length, _MOST_BYTES_SAMPLED), start)
