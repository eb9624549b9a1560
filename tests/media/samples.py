"""Image files that Pillow cannot write, and ones that nothing can read."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

from tests.support.cases import noise


def encoded(image, file_format, **options):
    file = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file, file_format, **options)
    return file.getvalue()


def png_of_16_bit_rgb(samples, declared_size=None):
    def chunk(kind, data):
        checked = kind + data
        return struct.pack(">I", len(data)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = struct.pack(">IIBBBBB", *(declared_size or samples.shape[1::-1]), 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def cmyk_profile_of_gray_inks():
    """An ICC profile in which K prints black, and any other ink L* = 50, which is sRGB 119."""
    ramp = bytes(range(256))
    corners = itertools.product((0, 1), repeat=4)
    lightness = (0 if k else 128 if any(cmy) else 255 for *cmy, k in corners)
    lab = b"".join(bytes((level, 128, 128)) for level in lightness)
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    table = b"mft1" + bytes((0, 0, 0, 0, 4, 3, 2, 0)) + identity + ramp * 4 + lab + ramp * 3
    start = 128 + 4 + 12
    header = struct.pack(">I4xI12s12x4s", start + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    header = (header.ljust(68, b"\0") + d50).ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", start, len(table)) + table


def _first_half(file_format):
    data = encoded(noise((64, 64, 3)), file_format)
    return data[: len(data) // 2]


def _tiff_with_damaged_strip():
    data = encoded(noise((64, 64, 3)), "TIFF", compression="tiff_adobe_deflate")
    return data[:8] + bytes(200) + data[208:]


UNREADABLE = {  # each name's contents, and what its refusal says
    "empty.png": (b"", "is empty"),
    "text.jpg": (b"<html>Not found</html>", "is not an image"),
    "drawing.eps": (encoded(noise((4, 4, 3)), "EPS"), "is not an image"),
    "signature.png": (b"\x89PNG\r\n\x1a\n", "header is damaged"),
    **{
        f"half.{kind}": (_first_half(kind), "is truncated")
        for kind in ("jpeg", "png", "gif", "bmp", "tiff", "webp", "ppm")
    },
    "strip.tiff": (_tiff_with_damaged_strip(), "damaged"),
    "bomb.png": (png_of_16_bit_rgb(np.zeros((1, 1, 3)), (50_000, 50_000)), "too many to decode"),
    "signed.tiff": (encoded(np.int32([[-5, 9]]), "TIFF"), "from -5 to 9"),
    "metres.tiff": (encoded(np.float32([[0.5, 7.25]]), "TIFF"), "from 0.5 to 7.25"),
    "nan.tiff": (encoded(np.float32([[0, np.nan]]), "TIFF"), "nan"),
}
