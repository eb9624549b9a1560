"""`ModelInput` gives for an image over 4096 pixels a side what it would if Preproc took that."""

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from evrun import InvalidRequest, MlaTiled, Rect, TensorSpec, Unsupported, media, ops
from evrun.media import ModelInput
from evrun.media.preprocessing.model_input import read_for
from tests.media.samples import AS_STORED, assert_near
from tests.support.images import noise

WIDE = noise((302, 5002, 3))
PIXELS = {"dtype": "uint8", "layout": "hwc"}


def frame_of(planes, input_format, color_matrix="bt709_limited"):
    fields = {"format": input_format, "color_matrix": color_matrix}
    return media.Frame(id=0, source="", pts=0, planes=tuple(planes), **fields)


def yuv_planes(input_format, width, height):
    rows = height if input_format == "nv16" else height // 2
    chroma = noise((rows, width // 2, 2))
    halves = [chroma[..., :1], chroma[..., 1:]] if input_format == "i420" else [chroma]
    return [noise((height, width, 1)), *halves]


@pytest.mark.parametrize("pixels", [WIDE, WIDE.swapaxes(0, 1)], ids=["wide", "tall"])
async def test_the_presets_match_their_models_own_code(near, pixels):
    size = pixels.shape[1::-1]
    ready = await ModelInput.ultralytics(**PIXELS).preprocess(near, pixels)
    x, y, width, height = ready.geometry.destination
    expected = np.full((640, 640, 3), 114)
    expected[y : y + height, x : x + width] = cv2.resize(pixels, (width, height))
    assert_near(ready.array, expected, 1)
    assert sorted((width, height)) == [39, 640]
    assert ready.geometry.to_source([x, y, x + width, y + height]).tolist() == [0, 0, *size]

    ready = await ModelInput.imagenet(**PIXELS).preprocess(near, pixels)
    x, y, *resized = ready.geometry.destination
    expected = Image.fromarray(pixels).resize(resized, Image.BILINEAR)
    assert_near(ready.array, np.asarray(expected)[-y : 224 - y, -x : 224 - x], 1)
    assert sorted(resized) == [256, 4240]


@pytest.mark.parametrize("interpolation", ops.Interpolation)
async def test_the_host_resizes_as_preproc_does(near, interpolation):
    """A centre crop of half as many columns shows the same pixels."""
    height = 300 if interpolation == "identity" else 60 if interpolation == "box_average" else 80
    model = ModelInput((40, height), "center_crop", interpolation=interpolation, dtype="uint8")
    large = await model.preprocess(near, WIDE[:300, :4800])
    small = await model.preprocess(near, WIDE[:300, 1200:3600])
    assert_near(large.array, small.array, 1)


async def test_values_layouts_batches_and_gray(near):
    batch = np.stack([WIDE[:50, :, :1], WIDE[50:100, :, :1]])
    plain = await ModelInput((200, 8), padding=(1, 2, 3), **PIXELS).preprocess(near, batch)
    assert_near(plain.array[1, 3:5], cv2.resize(batch[1], (200, 2))[..., None], 1)
    assert plain.array[0, 0, 0].tolist() == [1, 2, 3]
    model = ModelInput((200, 8), padding=(1, 2, 3), mean=0.5, output_format="bgr", layout="chw")
    expected = np.moveaxis(plain.array[..., ::-1], -1, 1) / 255 - 0.5
    assert np.allclose((await model.preprocess(near, batch)).array, expected, atol=1e-6)
    model = ModelInput((200, 8), padding=(1, 2, 3), dtype="uint8", layout=MlaTiled((4, 4, 3)))
    assert np.array_equal((await model.preprocess(near, batch)).array, plain.array)


@pytest.mark.parametrize(
    ("input_format", "matrix"),
    [
        ("nv12", "bt709_limited"),
        ("i420", "bt601_limited"),
        ("nv16", "bt601_full"),
        ("i420", "bt709_full"),
        ("bgr", "bt601_full"),
    ],
)
async def test_video_frames(near, input_format, matrix):
    """Each pixel of the small frame is a block of 4x4 in the large one."""
    planes = [WIDE[:32, :1920]] if input_format == "bgr" else yuv_planes(input_format, 1920, 32)
    enlarged = [plane.repeat(4, axis=0).repeat(4, axis=1) for plane in planes]
    model = ModelInput((1920, 40), dtype="uint8")
    small = await model.preprocess(near, frame_of(planes, input_format, matrix))
    large = await model.preprocess(near, frame_of(enlarged, input_format, matrix))
    assert_near(large.array, small.array, 1)
    assert large.geometry.source_size == (7680, 128)


@pytest.mark.parametrize("input_format", ["rgb", "nv12", "i420"])
async def test_crops_keep_every_detail(near, input_format):
    planes = [WIDE] if input_format == "rgb" else yuv_planes(input_format, 5002, 302)
    right_part = [plane[:, 4000 * plane.shape[1] // 5002 :] for plane in planes]
    rois = np.array([(4501, 7, 33, 21), (4990, 290, 40, 40), (4100, -9, 800, 99), (10000, 0, 9, 9)])
    model = ModelInput((24, 24), padding=9)
    large = await model.preprocess(near, frame_of(planes, input_format), rois=rois)
    shifted = rois - (4000, 0, 0, 0)
    small = await model.preprocess(near, frame_of(right_part, input_format), rois=shifted)
    assert np.array_equal(large.array, small.array)
    assert large.geometry[0].source_roi == Rect(4501, 7, 33, 21)
    assert (await model.preprocess(near, WIDE, rois=[])).array.shape == (0, 24, 24, 3)


@pytest.mark.parametrize("interpolation", ["bilinear", "bilinear_antialias"])
async def test_a_crop_that_is_itself_too_large(near, interpolation):
    model = ModelInput((100, 10), "stretch", interpolation=interpolation, padding=9, dtype="uint8")
    rois = [(301, 2, 4500, 100), (-2500, 0, 5000, 100), (-9000, 0, 5000, 100)]
    inside, half, outside = (await model.preprocess(near, WIDE, rois=rois)).array
    assert np.array_equal(inside, (await model.preprocess(near, WIDE[2:102, 301:4801])).array)
    left = (await model.preprocess(near, WIDE, rois=[(0, 0, 5000, 100)])).array[0]
    assert_near(half[:, 50:-1], left[:, :49], 1)
    assert {*half[:, :50].flat, *outside.flat} == {9}

    (on_a_small_image,) = (await model.preprocess(near, WIDE[:, :2500], rois=rois[1:2])).array
    assert_near(on_a_small_image, half, 1)


@pytest.mark.parametrize("orientation", AS_STORED)
async def test_a_jpeg_that_is_reduced_as_it_is_decoded(near, tmp_path, orientation):
    """Its sides leave one pixel over, so a reduced picture's last row and column are partial."""
    ys, xs = np.ogrid[:241, :4801]
    upright = np.uint8(128 + 60 * np.sin(xs / 40) + 60 * np.sin(ys / 40))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(AS_STORED[orientation](upright)).save(path, exif=exif, quality=95)
    model = ModelInput((200, 10), interpolation="bilinear_antialias", dtype="uint8")
    assert read_for(model, path).pixels.shape == (31, 601, 1)
    ready, expected = (
        await model.preprocess(near, path),
        await model.preprocess(near, upright[..., None]),
    )
    assert ready.geometry == expected.geometry
    assert_near(ready.array[1:-1, 1:-1], expected.array[1:-1, 1:-1], 3)


async def test_a_path_is_decoded_whole_for_crops_and_small_pictures(near, tmp_path):
    model = ModelInput((8, 8), dtype="uint8")
    for width, options in ((5002, {"rois": [(4900, 3, 8, 8)]}), (4096, {})):
        Image.fromarray(WIDE[:64, :width]).save(path := tmp_path / "a.jpg")
        expected = await model.preprocess(near, media.load_image(path), **options)
        ready = await model.preprocess(near, str(path), **options)
        assert np.array_equal(ready.array, expected.array)


async def test_refusals(near):
    model = ModelInput((4, 4))
    on_device = await near.empty(TensorSpec((1, 4097, 3), "uint8"))
    with pytest.raises(Unsupported, match=r"^image: .* at most 4096 pixels a side, got 4097x1"):
        await model.preprocess(near, on_device)
    with pytest.raises(InvalidRequest, match=r"^rois\[0\]: must be from 1x1 to 10004x4096"):
        await model.preprocess(near, WIDE, rois=[(0, 0, 10005, 1)])
    with pytest.raises(InvalidRequest, match=r"^image.planes: .* of 5002x302 nv12, got uint8"):
        await model.preprocess(near, frame_of([WIDE[..., :1], WIDE[..., :2]], "nv12"))
