import io
import os
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from evrun import InvalidRequest
from evrun.media import load_image
from evrun.media.images.files import read_photo
from tests.media.samples import (
    AS_STORED,
    UNREADABLE,
    assert_near,
    avif_grid,
    cmyk_profile_of_gray_inks,
    encoded,
    loaded,
    png_of_16_bit_rgb,
)
from tests.support.images import noise

RGB = noise((6, 10, 3))
LEVELS = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_exif_orientation(orientation, file_format):
    upright = noise((2, 3, 3)).repeat(8, axis=0).repeat(8, axis=1)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"quality": 100, "subsampling": 0} if file_format == "JPEG" else {}
    pixels = loaded(encoded(AS_STORED[orientation](upright), file_format, exif=exif, **options))
    assert_near(pixels, upright, 2)


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_damaged_exif_does_not_cost_the_picture(exif, file_format):
    assert loaded(encoded(RGB, file_format, exif=exif)).shape == RGB.shape


@pytest.mark.parametrize(
    ("profile", "expected"),
    [(None, (255, 0, 0)), (b"junk", (255, 0, 0)), (cmyk_profile_of_gray_inks(), (119, 119, 119))],
    ids=["no profile", "damaged profile", "profile"],
)
def test_cmyk(profile, expected):
    red_inks = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    assert_near(loaded(encoded(red_inks, "JPEG", icc_profile=profile)), expected, 3)


def test_palette_gives_colours_not_indices():
    image = Image.fromarray(np.uint8([[0, 1, 2]]))
    image.putpalette([200, 0, 0, 0, 150, 0, 9, 9, 9])
    assert loaded(encoded(image, "PNG")).tolist() == [[[200, 0, 0], [0, 150, 0], [9, 9, 9]]]
    assert loaded(encoded(image, "PNG", transparency=b"\xff\x80\0")).tolist() == [
        [[200, 0, 0], [127, 202, 127], [255, 255, 255]]
    ]


def test_one_bit():
    assert loaded(encoded(np.array([[False, True]]), "PNG")).tolist() == [[[0] * 3, [255] * 3]]


@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_laid_over_white(channels):
    stored = noise((9, 9, channels))
    opacity = stored[..., -1:] / 255
    assert_near(loaded(encoded(stored, "PNG")), stored[..., :-1] * opacity + 255 * (1 - opacity), 1)


@pytest.mark.parametrize("samples", [np.uint8([[7, 9]]), np.uint16([[7, 9 * 257]])])
def test_a_transparent_gray_level_is_white(samples):
    assert loaded(encoded(samples, "PNG", transparency=7)).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize(
    ("file_format", "dtype", "step"),
    [
        ("PNG", "u1", 1),
        ("PNG", "<u2", 257),
        ("TIFF", "<u2", 257),
        ("TIFF", ">u2", 257),
        ("PPM", "<u2", 257),
        ("TIFF", "f4", 1 / 255),
        ("PPM", "f4", 1 / 255),
    ],
)
def test_deep_gray_is_scaled(file_format, dtype, step):
    assert_near(loaded(encoded((LEVELS * step).astype(dtype), file_format)), LEVELS[..., None])


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "PPM"])
def test_a_dark_16_bit_image_stays_dark(file_format):
    assert_near(loaded(encoded(LEVELS.astype(np.uint16), file_format)), 0)


def test_16_bit_rgb_is_scaled():
    assert_near(loaded(png_of_16_bit_rgb(RGB.astype(int) * 257)), RGB)


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "TIFF"])
def test_the_first_frame_is_used(file_format):
    red, blue = (Image.new("RGB", (4, 4), color) for color in ("red", "blue"))
    assert_near(loaded(encoded(red, file_format, save_all=True, append_images=[blue])), (255, 0, 0))


def test_a_200_megapixel_header_is_within_the_limit():
    pillows_limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(InvalidRequest, match="truncated"):
        loaded(png_of_16_bit_rgb(np.zeros((1, 1, 3)), (16320, 12240))[:-20])
    assert pillows_limit == Image.MAX_IMAGE_PIXELS


def test_threads_decode_side_by_side(monkeypatch, tmp_path):
    both, decode = threading.Barrier(2), imagecodecs.jpeg8_decode

    def meet(data, out):
        both.wait(30)
        decode(data, out=out)

    monkeypatch.setattr(imagecodecs, "jpeg8_decode", meet)
    (path := tmp_path / "photo.jpg").write_bytes(encoded(RGB, "JPEG"))
    with ThreadPoolExecutor(2) as pool:
        assert [pixels.shape for pixels in pool.map(load_image, [path] * 2)] == [RGB.shape] * 2


def test_an_ordinary_photograph_leaves_the_programs_pillow_limit_alone(monkeypatch):
    limits, real_open = [], Image.open

    def watched_open(*args, **options):
        limits.append(Image.MAX_IMAGE_PIXELS)
        return real_open(*args, **options)

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr(Image, "open", watched_open)
    assert_near(loaded(encoded(RGB, "PNG")), RGB)
    assert limits == [1000]


@pytest.mark.parametrize("orientation", [1, 4, 6, 7])
@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_a_picture_of_several_bands(monkeypatch, orientation, file_format):
    monkeypatch.setattr("evrun.media.images.arrays._CACHED_PIXELS", 40)
    monkeypatch.setattr("evrun.media.images.files._BAND_PIXELS", 40)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_near(loaded(encoded(AS_STORED[orientation](RGB), file_format, exif=exif)), RGB)


def test_a_pipe():
    reader, writer = os.pipe()
    with open(reader), open(writer, "wb") as pipe:
        pipe.write(encoded(RGB, "PNG"))
        pipe.close()
        assert_near(load_image(f"/dev/fd/{reader}"), RGB)


PATCHES = noise((3, 4, 3)).repeat(32, axis=0).repeat(30, axis=1)


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_tiled_avif_is_whole_and_upright(turns):
    assert_near(loaded(avif_grid(PATCHES, turns)), np.rot90(PATCHES, turns), 3)


def test_an_avif_past_the_limit_is_told_the_limit():
    size = b"ispe" + struct.pack(">3I", 0, 10, 6)
    data = encoded(RGB, "AVIF").replace(size, b"ispe" + struct.pack(">3I", 0, 17000, 17000))
    with pytest.raises(InvalidRequest, match="268,435,456"):
        loaded(data)


def heic(pixels, mode="RGB", **options):
    file = io.BytesIO()
    image = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    image.save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", [1, 3, 5, 6])
def test_a_heic_is_turned_once(orientation):
    """A phone says how in both the container and the EXIF."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    stored = Image.fromarray(AS_STORED[orientation](PATCHES))
    pillow_heif.encode(
        "RGB", stored.size, stored.tobytes(), file, quality=-1, chroma=444, exif=exif.tobytes()
    )
    assert (b"irot" in file.getvalue() or b"imir" in file.getvalue()) == (orientation != 1)
    assert_near(loaded(file.getvalue()), PATCHES, 3)


def test_a_10_bit_heic_in_tiles_with_a_thumbnail():
    data = heic(PATCHES.astype("<u2") * 257, "RGB;16", tile_size=64, thumbnails=[32])
    assert b"grid" in data
    assert_near(loaded(data), PATCHES, 3)
    with pytest.raises(InvalidRequest, match="is truncated"):
        loaded(data[: len(data) * 3 // 4])


def test_a_heic_of_an_unusual_brand():
    data = heic(PATCHES)
    assert_near(loaded(data[:8] + b"heif" + data[12:]), PATCHES, 3)


def test_a_heic_names_the_extra_that_it_needs(monkeypatch):
    data = heic(PATCHES)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    Image.init()
    # imageio, which other tests use, registers it with Pillow.
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    with pytest.raises(InvalidRequest, match=r"is a HEIC image.*evrun\[heic\]"):
        loaded(data)


@pytest.mark.parametrize("name", ["PHOTO.PNG", "café au lait.png", "really a png.jpg"])
def test_the_name_does_not_matter(tmp_path, name):
    (tmp_path / name).write_bytes(encoded(RGB, "PNG"))
    assert_near(load_image(str(tmp_path / name)), RGB)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_gray_is_told_from_the_pixels(tmp_path, mode):
    Image.fromarray(RGB).convert("L").convert(mode).save(tmp_path / "gray.png")
    assert read_photo(tmp_path / "gray.png").pixels.shape == (6, 10, 1)


@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_contents(name):
    data, cause = UNREADABLE[name]
    with pytest.raises(InvalidRequest, match=rf"^path: '.*' .*{cause}.*; .+\Z"):
        loaded(data)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.png", "does not exist"),
        (".", "is a folder"),
        ("x" * 300, "cannot be read"),
        ("nul\0.png", "cannot be read"),
    ],
)
def test_unreadable_paths(tmp_path, name, cause):
    with pytest.raises(InvalidRequest, match=cause):
        load_image(tmp_path / name)


@pytest.mark.parametrize("not_a_path", [None, 0, b"\x89PNG", RGB])
def test_only_paths_are_taken(not_a_path):
    with pytest.raises(InvalidRequest, match="must be a str or a Path"):
        load_image(not_a_path)


def test_a_jpeg_whose_download_stopped_is_not_padded_with_noise(tmp_path):
    path = tmp_path / "photo.jpg"
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    whole = path.read_bytes()
    path.write_bytes(whole + bytes(100))
    assert load_image(path).shape == (64, 64, 3)
    path.write_bytes(whole[: len(whole) // 2] + bytes(4 * len(whole)))
    with pytest.raises(InvalidRequest, match="truncated"):
        load_image(path)
