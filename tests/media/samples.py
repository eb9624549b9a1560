"""Image files that Pillow cannot write, ones that nothing can read, and what files load as."""

import io
import itertools
import struct
import tempfile
import zlib

import numpy as np
from PIL import Image

from evrun.media import load_image
from tests.support.images import noise

AS_STORED = {  # how a camera stores an upright picture under each orientation
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}


def loaded(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        pixels = load_image(file.name)
    assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,))
    assert pixels.flags.c_contiguous
    assert pixels.flags.writeable
    return pixels


def assert_near(pixels, expected, tolerance=0):
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance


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


def _box(name, *parts):
    body = b"".join(parts)
    return struct.pack(">I", 8 + len(body)) + name + body


def avif_grid(pixels, quarter_turns=0):
    """Four tiles of 64x64 that `pixels` need not fill, to be turned anticlockwise."""

    def found(data, name):
        start = data.index(name) - 4
        return data[start : start + int.from_bytes(data[start : start + 4])]

    def full_box(name, *parts, version=0, flags=0):
        return _box(name, bytes((version, 0, 0, flags)), *parts)

    def shorts(*numbers):
        return struct.pack(f">{len(numbers)}H", *numbers)

    height, width, _ = pixels.shape
    padded = np.pad(pixels, ((0, 128 - height), (0, 128 - width), (0, 0)), "edge")
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10}
    corners = itertools.product((0, 64), repeat=2)
    tiles = [encoded(padded[y : y + 64, x : x + 64], "AVIF", **options) for y, x in corners]
    items = [found(tile, b"mdat")[8:] for tile in tiles] + [shorts(0, 0x101, width, height)]
    properties = (
        full_box(b"ispe", struct.pack(">2I", 64, 64)),
        found(tiles[0], b"av1C"),
        found(tiles[0], b"pixi"),
        full_box(b"ispe", struct.pack(">2I", width, height)),
        _box(b"irot", bytes([quarter_turns])),
    )
    uses = [shorts(item) + b"\3\1\x82\3" for item in (1, 2, 3, 4)] + [shorts(5) + b"\3\4\3\x85"]
    kinds = [full_box(b"infe", shorts(n, 0), b"av01\0", version=2, flags=1) for n in (1, 2, 3, 4)]
    head = _box(b"ftyp", b"avif", bytes(4), b"avifmif1miaf")
    starts = itertools.accumulate(map(len, items), initial=len(head) + 8)
    places = [
        shorts(number, 0, 1) + struct.pack(">2I", start, len(item))
        for number, item, start in zip(range(1, 6), items, starts, strict=False)
    ]
    meta = full_box(
        b"meta",
        full_box(b"hdlr", bytes(4), b"pict", bytes(13)),
        full_box(b"pitm", shorts(5)),
        full_box(b"iloc", shorts(0x4400, 5), *places),
        full_box(b"iinf", shorts(5), *kinds, full_box(b"infe", shorts(5, 0), b"grid\0", version=2)),
        full_box(b"iref", _box(b"dimg", shorts(5, 4, 1, 2, 3, 4))),
        _box(b"iprp", _box(b"ipco", *properties), full_box(b"ipma", shorts(0, 5), *uses)),
    )
    return head + _box(b"mdat", *items) + meta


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
    "signature.png": (b"\x89PNG\r\n\x1a\n", "lacks a whole header"),
    **{
        f"half.{kind}": (_first_half(kind), "is truncated")
        for kind in ("jpeg", "png", "gif", "bmp", "tiff", "webp", "ppm", "avif")
    },
    "strip.tiff": (_tiff_with_damaged_strip(), "damaged"),
    "bomb.png": (png_of_16_bit_rgb(np.zeros((1, 1, 3)), (16385, 16384)), "268,451,840 pixels"),
    "movie.mpg": (b"\0\0\1\xb3\x14\0\xf0\x13" + bytes(64), "is not an image"),
    "signed.tiff": (encoded(np.int32([[-5, 9]]), "TIFF"), "has int32 samples"),
    "metres.tiff": (encoded(np.float32([[0.5, 7.25]]), "TIFF"), "the sample 7.25"),
    "nan.tiff": (encoded(np.float32([[0, np.nan]]), "TIFF"), "nan"),
}
