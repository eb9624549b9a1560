"""Good and bad pictures for `apply`."""

import io
import random
import struct
import zlib

from PIL import Image

from bench.pipeline_soak.numbered import drawn

CAMERA = 5  # that the good ones show


def _picture(number: int, kind: str) -> bytes:
    Image.fromarray(drawn(CAMERA, number, (320, 240))).save(file := io.BytesIO(), kind)
    return file.getvalue()


def _lying_png(side: int) -> bytes:
    png = _picture(0, "png")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def good() -> list[bytes]:
    """Each shows its own place in the list."""
    return [_picture(*each) for each in enumerate(("jpeg", "png", "webp") * 2)]


def bad() -> dict[str, bytes]:
    return {
        "random bytes": random.randbytes(100_000),
        "a JPEG's start, and random bytes": _picture(0, "jpeg")[:20] + random.randbytes(100_000),
        "half of a PNG": (png := _picture(0, "png"))[: len(png) // 2],
        "a playlist": b"#EXTM3U\n#EXTINF:1,\nclip.ts\n",
        "a PNG that claims 8000x8000": _lying_png(8000),
        "a PNG that claims 60000x60000": _lying_png(60000),
    }
