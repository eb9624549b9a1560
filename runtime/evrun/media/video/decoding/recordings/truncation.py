"""Tells whether a recording was cut short. A demuxer just stops there, as it does at the end."""

import contextlib
import io
import os
from enum import Enum, auto
from typing import Any

import av

from evrun.media.video.decoding.decoder import NO_DECODING, open_container
from evrun.media.video.decoding.recordings.packets import PacketReader, demux
from evrun.media.video.decoding.recordings.skips import TS_PACKET_SIZES

_LEAST_PADDING = 1 << 16


class Truncation(Enum):
    BETWEEN_FRAMES = auto()
    IN_FRAME = auto()  # the last packet that the demuxer gave is only a part


def truncation_of(path: str, packets: PacketReader, last: "av.Packet[Any]") -> Truncation | None:
    if last.is_corrupt:
        return Truncation.IN_FRAME
    if packets.index.frames_left():
        return Truncation.BETWEEN_FRAMES
    may_hide_part = not packets.is_indexed and packets.tail > 0 and os.path.isfile(path)
    ends_in_ts_packet = False
    if may_hide_part and packets.format == "mpegts":
        may_hide_part = ends_in_ts_packet = _has_broken_ts_packet(path, packets, last.pos or 0)
    parts = _partial_packets(path, packets) if may_hide_part else {}
    if last.stream_index in parts:
        is_last_cut = parts[last.stream_index] == last.pos
        return Truncation.IN_FRAME if is_last_cut else Truncation.BETWEEN_FRAMES
    # A trailer can pass for a part of some other stream.
    is_other_cut = (parts or packets.is_last_partial) and packets.frames_short() != 0
    if ends_in_ts_packet or is_other_cut or (not packets.is_indexed and packets.stops_early()):
        return Truncation.BETWEEN_FRAMES
    return None


class _PaddedFile(io.FileIO):
    """Reads as if zeros followed the file."""

    def __init__(self, path: str, padding: int) -> None:
        super().__init__(path)
        self._size = os.fstat(self.fileno()).st_size + padding

    def read(self, count: Any = 0) -> bytes:
        position = self.tell()
        count = max(min(count, self._size - position), 0)
        data = super().read(count).ljust(count, b"\0")
        self.seek(position + count)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return super().seek(self._size + offset)
        return super().seek(offset, whence)


def _partial_packets(path: str, packets: PacketReader) -> dict[int, int]:
    """The position of each stream's packet that the file ends in.

    A demuxer drops a part of a packet, as it does a trailer, but with padding it becomes a packet.
    """
    demuxer, start = packets.format, packets.seconds_reached - 1
    padding = max(4 * packets.largest, _LEAST_PADDING)
    try:
        plain, padded = (_last_places(path, demuxer, start, size) for size in (0, padding))
    except (av.FFmpegError, OSError):
        return {}
    return {number: place[0] for number, place in padded.items() if place > plain.get(number, ())}


def _has_broken_ts_packet(path: str, packets: PacketReader, position: int) -> bool:
    """A cut leaves part of a transport packet, and damage leaves whole ones with no sync byte."""
    rest = os.path.getsize(path) - position
    if sizes := packets.skips.ts_packet_sizes(position, rest):
        return all(rest % size for size in sizes)
    return any(position % size == rest % size == 0 for size in TS_PACKET_SIZES)  # else, a trailer


def _last_places(path: str, demuxer: str, start: float, padding: int) -> dict[int, tuple[int, int]]:
    """The position and the size of each stream's last packet."""
    with _PaddedFile(path, padding) as file, open_container(file, demuxer, NO_DECODING) as video:
        if start > 0:
            with contextlib.suppress(av.FFmpegError):
                video.seek(round(start * av.time_base))
        return {p.stream_index: (p.pos, p.size) for p in demux(video, []) if p.pos is not None}
