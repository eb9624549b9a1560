import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from evrun import InvalidRequest, ResourceExhausted
from evrun.media.images.files import is_sendable, read_encoded, read_photo
from tests.media.samples import assert_near, encoded, loaded
from tests.support.images import noise

RGB = noise((48, 64, 3))
KINDS = {
    "baseline": ("JPEG", {}),
    "optimised": ("JPEG", {"optimize": True, "subsampling": 0}),
    "progressive": ("JPEG", {"progressive": True}),
    "restarts": ("JPEG", {"restart_marker_rows": 1}),
    "progressive restarts": ("JPEG", {"progressive": True, "restart_marker_blocks": 2}),
    "mpo": ("MPO", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    "png": ("PNG", {}),
    "lossy": ("WEBP", {}),
    "lossless": ("WEBP", {"lossless": True}),
    "extended": ("WEBP", {"xmp": b"<x/>"}),
}


def sample(kind, pixels=RGB, **more):
    file_format, options = KINDS[kind]
    return encoded(pixels, file_format, **options, **more)


def read(data, **options):
    return read_encoded(data, admit=lambda size: None, **options)


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def declaring(data, width, height):
    def patched(start, field):
        return data[:start] + field + data[start + len(field) :]

    if data.startswith(b"\x89PNG"):
        return patched(8, chunk(b"IHDR", struct.pack(">II", width, height) + data[24:29]))
    if data.startswith(b"\xff\xd8"):
        frame = min(
            at for marker in (b"\xff\xc0\0", b"\xff\xc2\0") if (at := data.find(marker)) > 0
        )
        return patched(frame + 5, struct.pack(">HH", height, width))
    if data[12:16] == b"VP8L":
        return patched(21, struct.pack("<I", width - 1 | height - 1 << 14))
    if data[12:16] == b"VP8X":
        data = patched(24, (width - 1 | height - 1 << 24).to_bytes(6, "little"))
    return patched(data.index(b"\x9d\x01\x2a") + 3, struct.pack("<HH", width, height))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("most", [1, 4])
def test_bytes_give_what_their_file_gives(tmp_path, kind, most):
    (path := tmp_path / "photo").write_bytes(data := sample(kind, exif=turned(6)))
    sizes = []
    photo = read_encoded(data, admit=sizes.append, most_reduction=lambda size: most)
    expected = read_photo(path, most_reduction=lambda size: most)
    assert is_sendable(data[:16])
    assert sizes == [(64, 48)]
    assert photo[1:] == expected[1:]
    assert photo.size == (48, 64)
    assert photo.reduction == (most if data.startswith(b"\xff") else 1)
    assert np.array_equal(photo.pixels, expected.pixels)


@pytest.mark.parametrize(
    "data",
    [
        noise((99,)).tobytes(),
        b"#EXTM3U\n#EXTINF:10,\nfirst.ts\n",
        b"RIFF\x24\0\0\0WAVEfmt ",
        *(encoded(RGB, file_format) for file_format in ("GIF", "BMP", "TIFF", "EPS")),
    ],
    ids=["random", "playlist", "sound", "gif", "bmp", "tiff", "eps"],
)
def test_other_bytes_are_refused(data):
    assert not is_sendable(data[:16])
    with pytest.raises(InvalidRequest, match=r"^image: is not a JPEG, PNG or WebP"):
        read(data)


def test_no_bytes_are_refused():
    with pytest.raises(InvalidRequest, match=r"^image: is empty"):
        read(b"")


@pytest.mark.parametrize("kind", ["baseline", "png", "lossy"])
def test_no_other_plugin_is_offered_a_damaged_file(monkeypatch, kind):
    data, offered = sample(kind), []
    Image.init()
    for name in set(Image.OPEN) - {"JPEG", "PNG", "WEBP"}:
        monkeypatch.setitem(Image.OPEN, name, (None, offered.append))
    with pytest.raises(InvalidRequest, match="truncated or damaged"):
        read(data[:16] + bytes(99))
    assert not offered


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_cut_short_is_refused(kind):
    data = sample(kind)
    for length in (16, 24, 40, 170, len(data) // 2):
        with pytest.raises(InvalidRequest, match=r"^image: is truncated or damaged"):
            read(data[:length])


@pytest.mark.parametrize("kind", KINDS)
def test_admission_comes_before_any_pixels(monkeypatch, kind):
    data, refusal = declaring(sample(kind), 16000, 15000), ResourceExhausted("too large")

    def admit(size):
        assert size == (16000, 15000)
        raise refusal

    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")
    monkeypatch.delattr("evrun.media.images.arrays.empty")
    monkeypatch.delattr("PIL._webp.WebPAnimDecoder")
    with pytest.raises(ResourceExhausted) as raised:
        read_encoded(data, admit=admit)
    assert raised.value is refusal


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [(64, 96), (128, 96), (16000, 15000)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_header_that_declares_too_much_is_refused(kind, size, mode):
    data = declaring(sample(kind, Image.fromarray(RGB).convert(mode)), *size)
    for reader in (read, loaded, lambda data: read(data, most_reduction=lambda size: 8)):
        with pytest.raises(InvalidRequest, match="truncated or damaged") as raised:
            reader(data)
        assert f"do not hold the {size[0]}x{size[1]} pixels" in str(raised.value)


def test_a_progressive_jpeg_whose_end_is_inside_a_segment_is_refused():
    data = sample("progressive")
    data = data[: data.rindex(b"\xff\xda")] + b"\xff\xfe\x10\0\xff\xd9"
    with pytest.raises(InvalidRequest, match="truncated"):
        read(data)


def test_a_jpeg_that_was_cut_and_given_an_end_is_refused():
    data = sample("baseline")
    with pytest.raises(InvalidRequest, match="do not hold the 64x48 pixels"):
        read(data[: len(data) // 2] + b"\xff\xd9")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("level", [0, 128])
@pytest.mark.parametrize("shape", [(1, 1, 3), (17, 33), (1024, 768, 3), (1024, 768)])
def test_a_flat_picture_in_the_colour_of_the_filling_is_read(kind, level, shape):
    pixels = read(sample(kind, np.full(shape, level, np.uint8))).pixels
    assert pixels.shape == (*shape[:2], 1)
    assert_near(pixels, level, 1)


def test_an_interlaced_png_must_have_every_pass():
    def png(rows):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, 8, 0, 0, 0, 1))
        pixels = chunk(b"IDAT", zlib.compress(rows))
        return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")

    assert read(png(b"\0\1\0\2\0\3\4")).pixels[..., 0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InvalidRequest, match="do not hold the 2x2 pixels"):
        read(png(b"\0\1\0\2"))


def test_a_png_cannot_declare_a_second_size():
    data = sample("png")
    with pytest.raises(InvalidRequest, match="several headers"):
        read(data[:33] + declaring(data, 9000, 9000)[8:])


def by_pillow(data, reduction=1):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // reduction, image.height // reduction))
    return ImageOps.exif_transpose(image)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stored_mode", ["RGB", "L"])
@pytest.mark.parametrize("most", [1, 2, 8])
def test_common_pictures_skip_pillows_memory_and_get_its_pixels(
    monkeypatch, tmp_path, kind, stored_mode, most
):
    for orientation in range(1, 9):
        stored = Image.fromarray(RGB[:35, :51]).convert(stored_mode)
        data = sample(kind, stored, exif=turned(orientation))
        (path := tmp_path / "photo").write_bytes(data)
        expected = by_pillow(data, most)
        has_color = bool(np.ptp(np.atleast_3d(expected), axis=-1).any())
        with monkeypatch.context() as patch:
            patch.delattr(ImageFile.ImageFile, "load_prepare")
            for mode in (None, "RGB", "L"):
                photo = read_photo(path, mode=mode, most_reduction=lambda size: most)
                pixels = np.atleast_3d(expected.convert(mode or ("RGB" if has_color else "L")))
                assert np.array_equal(photo.pixels, pixels)
                assert photo.has_color == has_color
                assert photo.pixels.flags.c_contiguous
                assert photo.pixels.flags.writeable


@pytest.mark.parametrize("options", [{"subsampling": 1}, {"keep_rgb": True}, {"quality": 30}])
def test_unusual_jpegs_get_pillows_pixels(options):
    data = encoded(RGB, "JPEG", **options)
    assert np.array_equal(read(data).pixels, by_pillow(data))


def test_one_coloured_pixel_in_the_last_band_is_colour():
    pixels = np.zeros((300, 300, 3), np.uint8)
    pixels[-1, -1, 2] = 1
    assert np.array_equal(read(sample("png", pixels)).pixels, pixels)


def test_a_pngs_orientation_may_follow_its_pixels():
    data = sample("png")
    data = data[:-12] + chunk(b"eXIf", turned(3).tobytes()[6:]) + data[-12:]
    assert np.array_equal(read(data).pixels, RGB[::-1, ::-1])


@pytest.mark.parametrize("more", [{}, {"save_all": True, "append_images": [Image.fromarray(RGB)]}])
def test_a_transparent_webp_is_laid_over_white(more):
    stored = noise((48, 64, 4))
    opacity = stored[..., 3:] / 255
    expected = stored[..., :3] * opacity + 255 * (1 - opacity)
    assert_near(read(sample("lossless", stored, **more)).pixels, expected, 1)
