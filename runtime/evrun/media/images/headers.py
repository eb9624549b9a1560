"""Reads the headers of JPEG, PNG and WebP files, and finds those that declare too many pixels.

Where the data end early, libjpeg fills the picture with gray and Pillow leaves a PNG black, and
neither reports it. So a file is checked twice. Before it is decoded, it must be as long as the best
compression could make it. Afterwards, a picture that ends in the filling is checked exactly.
"""

import io
import itertools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image, JpegImagePlugin

from evrun.media.geometry import Size

END_OF_JPEG = b"\xff\xd9"

_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<WEBP>RIFF....WEBPVP8[ LX])", re.DOTALL
)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # but for those that stand alone in a scan
_SEQUENTIAL, _PROGRESSIVE, _START_OF_SCAN = (0xC0, 0xC1), 0xC2, 0xDA
# It has each restart marker, since the decoder may be waiting for one.
_MORE_SCAN = b"".join(bytes([*range(1, 255), 0xFF, marker]) for marker in [*range(0xD0, 0xD8)] * 2)
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ADAM7 = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)
_BEST_DEFLATE_RATIO = 1032
_INFLATE_STEP = 4096


def format_of(start: bytes) -> str | None:
    """Pillow's name for the format, if it is one of these three."""
    match = _SIGNATURES.match(start)
    return match.lastgroup if match else None


def too_few_pixels(size: Size) -> OSError:
    return OSError(f"its data do not hold the {size[0]}x{size[1]} pixels that its header declares")


class Jpeg(NamedTuple):
    """The header of a JPEG with Huffman codes. Arithmetic codes may rightly end early."""

    size: Size
    least_bits: int
    scan_start: int
    has_one_scan: bool

    def has_end(self, data: bytes) -> bool:
        if self.has_one_scan:
            return data.rfind(END_OF_JPEG) >= self.scan_start
        return any(kind == END_OF_JPEG[1] for kind, _, _ in _segments(data))

    def check_length(self, data: bytes) -> None:
        if 8 * (len(data) - self.scan_start) < self.least_bits:
            raise too_few_pixels(self.size)

    def check_end(self, data: bytes, last_pixel: bytes) -> None:
        """A whole first scan has every block, so more data after it change nothing."""
        if not set(last_pixel) <= {127, 128}:
            return
        end = _MARKER.search(data, self.scan_start)
        first_scan = data[: end.start()] if end else data
        if _block_means(first_scan) != _block_means(first_scan + _MORE_SCAN):
            raise too_few_pixels(self.size)


def jpeg(data: bytes) -> Jpeg | None:
    frame = None
    for kind, body, end in _segments(data):
        if kind in (*_SEQUENTIAL, _PROGRESSIVE):
            frame = kind == _PROGRESSIVE, body
        elif kind == _START_OF_SCAN:
            return _jpeg(*frame, body, end) if frame else None
    return None


def _segments(data: bytes) -> Iterator[tuple[int, memoryview, int]]:
    """Each one's marker, contents and end."""
    end, view = 2, memoryview(data)
    while marker := _MARKER.search(data, end):
        start = marker.end()
        end = start + int.from_bytes(view[start : start + 2])
        yield marker[0][1], view[start + 2 : end], end


def _jpeg(is_progressive: bool, fields: memoryview, scan: memoryview, scan_start: int) -> Jpeg:
    height, width, count = struct.unpack_from(">xHHB", fields)
    sampling = [divmod(factors, 16) for factors in fields[7::3][:count]]
    most_x, most_y = (max(1, *factors) for factors in zip(*sampling, strict=True))
    blocks = sum((width * x // (8 * most_x)) * (height * y // (8 * most_y)) for x, y in sampling)
    # Each block has a code for its mean and, unless it is progressive, one for the rest.
    least_bits = blocks * (1 if is_progressive else 2)
    return Jpeg((width, height), least_bits, scan_start, not is_progressive and scan[0] == count)


def _block_means(scans: bytes) -> bytes:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(scans + END_OF_JPEG))
    image.draft(None, (1, 1))
    return image.tobytes()


class Png(NamedTuple):
    size: Size
    depth: int
    color_type: int
    is_interlaced: bool

    def check_length(self, data: bytes) -> None:
        if len(data) * _BEST_DEFLATE_RATIO < self._inflated_length():
            raise too_few_pixels(self.size)

    def is_plain(self, data: bytes) -> bool:
        """Whether it is a still of 8-bit gray or RGB, with nothing after its pixels."""
        kinds = [kind for kind, _ in itertools.groupby(kind for kind, _ in png_chunks(data))]
        return (
            (self.depth, self.color_type) in ((8, 0), (8, 2))
            and kinds[-2:] == [b"IDAT", b"IEND"]
            and {b"IDAT", b"tRNS", b"acTL", b"fcTL"}.isdisjoint(kinds[:-2])
        )

    def check_end(self, data: bytes, image: Image.Image) -> None:
        width, height = self.size
        last_row = image.crop((0, height - 1, width, height)).tobytes()
        if self.is_interlaced or not any(last_row):
            self.check_rows(data)

    def check_rows(self, data: bytes) -> None:
        inflater, missing = zlib.decompressobj(), self._inflated_length()
        for kind, body in png_chunks(data):
            for start in range(0, len(body) if kind == b"IDAT" else 0, _INFLATE_STEP):
                missing -= len(inflater.decompress(body[start : start + _INFLATE_STEP], missing))
                if not missing:
                    return
        raise too_few_pixels(self.size)

    def _inflated_length(self) -> int:
        (width, height), bits = self.size, self.depth * _PNG_CHANNELS.get(self.color_type, 1)
        return sum(
            len(range(top, height, down)) * (1 + (len(range(left, width, across)) * bits + 7) // 8)
            for left, top, across, down in (_ADAM7 if self.is_interlaced else [(0, 0, 1, 1)])
            if left < width
        )


def png(data: bytes) -> Png:
    headers = [body for kind, body in png_chunks(data) if kind == b"IHDR"]
    if len(headers) > 1:  # decoders would disagree on its size
        raise OSError("it has several headers")
    if not headers or len(headers[0]) < 13:
        raise OSError("it lacks a whole header")
    width, height, depth, color_type, is_interlaced = struct.unpack_from(">IIBBxx?", headers[0])
    return Png((width, height), depth, color_type, is_interlaced)


def png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start, kind, view = 8, b"", memoryview(data)
    while start + 8 <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, view[start + 8 : start + 8 + length]
        start += length + 12


def is_animated_webp(data: bytes) -> bool:
    return data[12:16] == b"VP8X" and bool(data[20] & 2)


def webp_size(data: bytes) -> Size:
    if len(data) < (25 if data[12:16] == b"VP8L" else 30):
        raise OSError("it lacks a whole header")
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF
