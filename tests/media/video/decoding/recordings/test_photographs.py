"""A photograph is a source of one frame, and an animation is a video."""

import io

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from evrun import InvalidRequest, media
from tests.media.videos import PHOTO, frames_of
from tests.support.images import noise

PICTURE = Image.fromarray(noise((48, 80, 3)))
SIDEWAYS = Image.Exif()
SIDEWAYS[ExifTags.Base.Orientation] = 6


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def heic(**options):
    pillow_heif.from_pillow(PICTURE.resize((160, 128))).save(file := io.BytesIO(), **options)
    return file.getvalue()


STILLS = {
    "sideways.jpg": lambda: saved(PICTURE, "JPEG", exif=SIDEWAYS),
    "no extension": lambda: saved(PICTURE, "JPEG", exif=SIDEWAYS),
    "100%d.jpg": lambda: saved(PICTURE.convert("CMYK"), "JPEG"),
    "with a preview": lambda: saved(PICTURE, "JPEG") + saved(PICTURE.reduce(2), "JPEG"),
    "with a gain map": lambda: saved(PICTURE, "MPO", save_all=True, append_images=[PICTURE]),
    "with a clip.jpg": lambda: saved(PICTURE, "JPEG") + PHOTO.with_suffix(".mp4").read_bytes(),
    "alpha.png": lambda: saved(Image.fromarray(noise((48, 80, 4))), "PNG") + b"a trailer" * 9,
    "gray.png": lambda: saved(PICTURE.convert("L"), "PNG"),
    "sideways.tif": lambda: saved(PICTURE, "TIFF", exif=SIDEWAYS),
    "sideways.webp": lambda: saved(PICTURE, "WEBP", exif=SIDEWAYS),
    "sideways.avif": lambda: saved(PICTURE, "AVIF", exif=SIDEWAYS, speed=10),
    "tiles.heic": lambda: heic(tile_size=64, thumbnails=[32]),
    "a.gif": lambda: saved(PICTURE, "GIF", transparency=3),
    "a.bmp": lambda: saved(PICTURE, "BMP"),
}


@pytest.mark.parametrize("name", STILLS)
async def test_a_photograph_is_load_images_picture(tmp_path, name):
    (tmp_path / name).write_bytes(STILLS[name]())
    async with media.open_camera(tmp_path / name) as camera:
        (frame,) = [frame async for frame in camera]
    assert (frame.format, frame.pts, camera.stats.total_frames) == ("rgb", 0, 1)
    assert np.array_equal(frame.planes[0], media.load_image(tmp_path / name))
    assert not frame.planes[0].flags.writeable


@pytest.mark.parametrize("name", ["sideways.jpg", "alpha.png", "tiles.heic", "sideways.webp"])
async def test_half_a_photograph_gets_load_images_refusal(tmp_path, name):
    data = STILLS[name]()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(InvalidRequest) as expected:
        media.load_image(tmp_path / name)
    with pytest.raises(InvalidRequest) as refusal:
        await frames_of(tmp_path / name)
    assert (refusal.value.field, refusal.value.reason) == ("source", expected.value.reason)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "JPEG"])
async def test_an_animation_is_a_video(tmp_path, kind):
    levels = [30, 120, 210]
    first, *rest = images = [Image.new("RGB", (64, 48), (level,) * 3) for level in levels]
    if kind == "JPEG":
        (path := tmp_path / "a.mjpg").write_bytes(b"".join(saved(i, kind) for i in images))
    else:
        data = saved(first, kind, save_all=True, append_images=rest, duration=40)
        (path := tmp_path / f"a.{kind.lower()}").write_bytes(data)
    frames = await frames_of(path)
    assert [int(frame.planes[0][0, 0, 0]) for frame in frames] == pytest.approx(levels, abs=2)
    assert [frame.pts for frame in frames] == pytest.approx([0, 0.04, 0.08])
