"""Tells from a recording's structure whether its end is missing. FFmpeg just stops there."""

import os
import struct
from collections.abc import Callable
from typing import BinaryIO

_TS_PACKET_SIZES = (188, 192, 204)


def is_cut_short(path: str | os.PathLike[str], container_format: str) -> bool:
    check = _CHECKS.get(container_format.partition(",")[0])
    if not (check and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:
        return check(file, os.fstat(file.fileno()).st_size)


def lacks_index(path: str | os.PathLike[str]) -> bool:
    """Whether it is an MP4 that stops before its index is complete."""
    with open(path, "rb") as file:
        if file.read(8)[4:] != b"ftyp":
            return False
        size = os.fstat(file.fileno()).st_size
        return not any(name == b"moov" and end <= size for name, end in _boxes(file, size))


def _boxes(file: BinaryIO, size: int) -> list[tuple[bytes, int]]:
    """The name and the end of each top-level box of an MP4."""
    boxes, position = [], 0
    while position + 8 <= size:
        file.seek(position)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
        length = {0: size - position, 1: long_length}.get(length, length)
        if length < 8 or not name.isalnum():  # a camera's own trailer
            break
        position += length
        boxes.append((name, position))
    return boxes


def _mp4(file: BinaryIO, size: int) -> bool:
    return any(name in (b"mdat", b"moof") and end > size for name, end in _boxes(file, size))


def _matroska(file: BinaryIO, size: int) -> bool:
    """Walks the elements. A recorder that was killed leaves its segment's length unknown."""
    position = 0
    while position < size:
        file.seek(position)
        head = file.read(12).ljust(16, b"\x80")
        start = 9 - head[0].bit_length()
        if start > 4 or (width := 9 - head[start].bit_length()) > 8:
            return False
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[start : start + width]) & unknown
        position += start + width + (0 if length == unknown else length)
        if head.startswith(b"\x18\x53\x80\x67") and length != unknown:  # the segment
            break
    return position > size


def _avi(file: BinaryIO, size: int) -> bool:
    position = 0
    while (head := file.read(8)).startswith(b"RIFF"):
        length = int.from_bytes(head[4:], "little")
        if length in (0, 0xFFFFFFFF):  # written to a pipe
            return False
        position = file.seek(position + 8 + length)
    return position > size


def _flv(file: BinaryIO, size: int) -> bool:
    """A whole file ends with the length of its last tag, which that tag's own header repeats."""
    file.seek(max(size - 4, 0))
    if not 11 <= (length := int.from_bytes(file.read(4))) <= size - 4:
        return True
    file.seek(size - 4 - length)
    return int.from_bytes(file.read(4)[1:]) + 11 != length


def _transport_stream(_: BinaryIO, size: int) -> bool:
    return all(size % packet_size for packet_size in _TS_PACKET_SIZES)


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _mp4,
    "matroska": _matroska,
    "avi": _avi,
    "flv": _flv,
    "mpegts": _transport_stream,
}
