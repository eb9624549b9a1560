"""`ModelInput` gives what the models' own preprocessing does."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import evrun
from evrun import InvalidRequest, MlaTiled, Rect, TensorSpec, Unsupported, media, ops
from evrun.media import ModelInput
from reference.preproc import preproc
from tests.media.videos import PHOTO, clip, frames_of, i420
from tests.support.images import noise

MEAN, STD = np.array((0.485, 0.456, 0.406)), np.array((0.229, 0.224, 0.225))
SIZES = [(600, 400), (1920, 1080), (333, 500), (224, 224), (641, 479), (37, 100), (2000, 30)]


def photo(size):
    enlarged = Image.open(PHOTO).resize(size)
    return np.asarray(enlarged) ^ (noise((size[1], size[0], 3)) & 15)


def resized_and_cropped(pixels, resample=Image.BILINEAR, halve=round):
    """Resize(256) and CenterCrop(224), as torchvision defines them."""
    height, width, _ = pixels.shape
    long = int(256 * max(width, height) / min(width, height))
    size = (256, long) if width <= height else (long, 256)
    left, top = (int(halve((side - 224) / 2)) for side in size)
    resized = Image.fromarray(pixels).resize(size, resample)
    return np.asarray(resized.crop((left, top, left + 224, top + 224)))


@pytest.mark.parametrize("size", SIZES)
async def test_imagenet_is_pillow_byte_for_byte(near, size):
    pixels = photo(size)
    expected = resized_and_cropped(pixels).transpose(2, 0, 1)
    raw = await ModelInput.imagenet(dtype="uint8").preprocess(near, pixels)
    assert np.array_equal(raw.array, expected)
    values = (await ModelInput.imagenet().preprocess(near, pixels)).array
    assert (values.dtype, values.flags.c_contiguous) == (np.float32, True)
    normalised = (expected / 255 - MEAN[:, None, None]) / STD[:, None, None]
    assert np.abs(values - normalised).max() < 1e-6


async def test_the_other_conventions_of_a_centre_crop(near):
    pixels = photo((343, 256))  # a margin of 119, which the two split differently
    model = ModelInput.imagenet(
        dtype="uint8", layout="hwc", interpolation="bicubic_antialias", crop_origin="floor"
    )
    for image in (pixels, photo((686, 512))):
        expected = resized_and_cropped(image, Image.BICUBIC, int)
        assert np.array_equal((await model.preprocess(near, image)).array, expected)
    assert ModelInput.imagenet().geometry((343, 256)).destination == Rect(-60, -16, 343, 256)
    assert ModelInput.imagenet(crop_fraction=224 / 232).geometry((9, 9)).destination.width == 232
    wide = ModelInput((300, 100), "center_crop").geometry((600, 400))
    assert wide.destination == Rect(0, -50, 300, 200)


@pytest.mark.parametrize("size", SIZES)
async def test_ultralytics_is_within_a_level_of_an_opencv_letterbox(near, size):
    pixels, ratio = photo(size), 640 / max(size)
    scaled = [round(side * ratio) for side in size]
    (left, right), (top, bottom) = (
        (round((640 - side) / 2 - 0.1), round((640 - side) / 2 + 0.1)) for side in scaled
    )
    expected = cv2.copyMakeBorder(
        cv2.resize(pixels, scaled), top, bottom, left, right, cv2.BORDER_CONSTANT, value=(114,) * 3
    ).transpose(2, 0, 1)
    values = (await ModelInput.ultralytics().preprocess(near, pixels)).array
    assert np.abs(values * 255.0 - expected).max() <= 1
    quantized = ModelInput.ultralytics(dtype="int8", scale=1 / 255, zero_point=-128)
    levels = (await quantized.preprocess(near, pixels)).array.astype(int) + 128
    assert np.abs(levels - expected).max() <= 1


async def test_quantization_is_onnxs(near):
    pixels = noise((32, 32, 3))
    model = ModelInput((32, 32), mean=MEAN, std=STD, dtype=np.int8, scale=0.0171, zero_point=-14)
    expected = np.clip(np.rint((pixels / 255 - MEAN) / STD / 0.0171) - 14, -128, 127)
    errors = np.abs((await model.preprocess(near, pixels)).array - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.1


def test_the_scale_is_folded_into_the_multipliers_where_binary16_holds_the_product():
    op = ModelInput((8, 8), std=(0.5, 0.25, 1), dtype="int8", scale=1 / 255).operation((8, 8))
    assert np.allclose(op.multiplier, (2, 4, 1))
    assert op.quantization.multiplier == 1
    op = ModelInput((8, 8), dtype="int8", scale=2.0**20).operation((8, 8))
    assert op.quantization.multiplier == 2.0**-20


async def test_a_frame_goes_in_as_its_planes(client, tmp_path):
    model = ModelInput((40, 40), padding=(1, 2, 3), output_format="bgr", dtype="uint8")
    (frame,) = await frames_of(clip(tmp_path / "a.mp4", 1))
    fields = {"input_format": "i420", "output_format": "bgr", "color_matrix": "bt709_limited"}
    expected = preproc(
        i420(0), (40, 40, 3), "uint8", destination=(0, 6, 40, 27), padding=(1, 2, 3), **fields
    )
    assert (await model.preprocess(client, frame)).tensor.tobytes() == expected


async def test_pixels_that_are_not_square(near):
    pal = noise((576, 720, 3))
    stored = media.Frame(
        id=0, source="", pts=0, planes=(pal,), format="rgb", color_matrix="bt601_full"
    )
    frame = replace(stored, pixel_aspect=Fraction(64, 45))
    detector, classifier = (
        ModelInput.ultralytics(dtype="uint8", layout="hwc"),
        ModelInput.imagenet(),
    )
    assert (await detector.preprocess(near, stored)).geometry.destination == Rect(0, 64, 640, 512)

    ready = await detector.preprocess(near, frame)
    assert ready.geometry == detector.geometry((720, 576), pixel_aspect=64 / 45)
    assert ready.geometry.to_source([0, 140, 640, 500]).tolist() == [0, 0, 720, 576]
    assert np.abs(ready.array[140:500] - cv2.resize(pal, (640, 360)).astype(int)).max() <= 1
    assert detector.operation((720, 576), pixel_aspect=64 / 45).destination == Rect(
        0, 140, 640, 360
    )
    assert (await classifier.preprocess(near, frame)).geometry.destination.width == 455
    (square,) = (await detector.preprocess(near, frame, rois=[(9, 9, 45, 64)])).geometry
    assert square.destination == Rect(0, 0, 640, 640)


@pytest.mark.parametrize(
    ("size", "aspect", "box"),
    [((720, 576), 64 / 45, [315, 224, 90, 128]), ((8160, 4590), 1, [3570, 1785, 1020, 1020])],
)
async def test_box_decode_maps_back_to_stored_pixels(near, size, aspect, box):
    geometry = ModelInput.ultralytics().geometry(size, pixel_aspect=aspect)
    predictions = np.zeros((1, 4 + 80, 8400), np.float32)
    predictions[0, :5, 0] = 320, 320, 80, 80, 0.9
    op = ops.BoxDecode(
        profile="yolo_export_v1",
        num_classes=80,
        model_input_size=geometry.canvas_size,
        original_image_size=geometry.source_size,
        destination=geometry.destination,
    )
    assert np.asarray((await near.run(op, predictions))["boxes"])[0].tolist() == box


@pytest.mark.parametrize("aspect", [0, -1, float("nan"), float("inf"), "4:3", (4, 3), True])
def test_bad_pixel_aspects(aspect):
    with pytest.raises(InvalidRequest, match=r"^pixel_aspect: must be a pixel's width"):
        ModelInput((8, 8)).geometry((8, 8), pixel_aspect=aspect)


@pytest.mark.parametrize(
    ("matrix", "levels"), [({}, [0, 255]), ({"color_matrix": "bt601_full"}, [16, 235])]
)
async def test_an_operation_takes_yuv_as_untagged_video(near, matrix, levels):
    model = ModelInput((2, 2), dtype="uint8")
    y, uv = np.uint8([[[16], [235]]] * 2), np.full((1, 1, 2), 128, np.uint8)
    op = model.operation((2, 2), "nv12", **matrix)
    (tensor,) = await near.run(op, y, uv, outputs=[model.spec])
    assert np.asarray(tensor)[0].tolist() == [[level] * 3 for level in levels]


async def test_batches_gray_tiles_and_device_tensors(near):
    batch, model = noise((2, 20, 30, 1)), ModelInput((16, 16), dtype="uint8", layout="chw")
    ready = await model.preprocess(near, batch)
    assert ready.array.shape == (2, 3, 16, 16)
    on_device = await near.empty(TensorSpec((20, 30, 1), "uint8"))
    await on_device.write(batch[1])
    tiled = ModelInput((16, 16), dtype="uint8", layout=MlaTiled((8, 8, 3)))
    assert np.array_equal(
        (await tiled.preprocess(near, on_device)).array, ready.array[1].transpose(1, 2, 0)
    )


def test_the_blocking_client(daemon):
    pixels, model = noise((8, 8, 3)), ModelInput((4, 4), dtype="uint8")
    with evrun.sync.connect(daemon.address) as client:
        ready = model.preprocess_sync(client, pixels, rois=[(2, 3, 4, 4)])
    assert np.array_equal(ready.array[0], pixels[3:7, 2:6])


@pytest.mark.parametrize("count", [0, 1, 50, 51, 4100])
async def test_one_crop_a_box_in_their_order(client, count):
    pixels = noise((70, 90, 3))
    rois = [Rect(index * 7 % 86, index * 5 % 67, 4, 3) for index in range(count)]
    ready = await ModelInput((4, 3), dtype="uint8").preprocess(client, pixels, rois=rois)
    assert ready.array.shape == (count, 3, 4, 3)
    for crop, geometry, (x, y, _, _) in zip(ready.array, ready.geometry, rois, strict=True):
        assert np.array_equal(crop, pixels[y : y + 3, x : x + 4])
        assert geometry.to_source([0, 0]).tolist() == [x, y]


@pytest.mark.parametrize("field", ["rois", "corners"])
async def test_a_hidden_box_is_not_cropped(near, field):
    boxes = np.ma.masked_equal([[1, 1, 5, 5], [9, 9, 9, 9]], 9)
    with pytest.raises(InvalidRequest, match=f"{field}: .* hides 4 of its values"):
        await ModelInput((4, 4)).preprocess(near, noise((20, 20, 3)), **{field: boxes})


@pytest.mark.parametrize(
    "model",
    [
        ModelInput.imagenet((20, 20)),
        ModelInput.ultralytics((24, 16), dtype="int8", scale=0.01, layout=MlaTiled((5, 7, 3))),
        ModelInput((600, 600), "stretch"),  # so large that few go in a job
    ],
    ids=["crop", "tiles", "large"],
)
async def test_a_crop_is_what_the_cropped_image_gives(near, model):
    pixels = noise((70, 90, 3))
    rois = [(index, index // 2, 5 + index % 30, 40 - index % 17) for index in range(53)]
    rois = rois[:7] if model.size == (600, 600) else rois
    crops = (await model.preprocess(near, pixels, rois=np.array(rois))).array
    for crop, (x, y, width, height) in zip(crops, rois, strict=True):
        alone = await model.preprocess(near, pixels[y : y + height, x : x + width])
        assert np.array_equal(crop, alone.array)


async def test_boxes_are_corners_and_may_leave_the_frame(near, tmp_path):
    (frame,) = await frames_of(clip(tmp_path / "a.mp4", 1))
    model = ModelInput((4, 4), "stretch", padding=9, dtype="uint8")
    boxes = [(1.5, 2.9, 8.1, 6), (5, 5, 5, 5), (-30, -30, -2, -2)] * 20
    ready = await model.preprocess(near, frame, corners=boxes)
    rois = [geometry.source_roi for geometry in ready.geometry]
    assert rois[:3] == [Rect(1, 2, 8, 4), Rect(5, 5, 1, 1), Rect(-30, -30, 28, 28)]
    assert np.array_equal(
        ready.array[-3:], (await model.preprocess(near, frame, rois=rois[:3])).array
    )
    assert set(ready.array[-1].flat) == {9}


sizes = st.tuples(st.integers(1, 4096), st.integers(1, 4096))


@given(sizes, sizes, st.sampled_from(["letterbox", "stretch", "center_crop"]))
def test_corners_map_back_to_the_sources(source, canvas, resize):
    geometry = ModelInput(canvas, resize).geometry(source)
    x, y, width, height = geometry.destination
    box = [x, y, x + width, y + height]
    assert geometry.to_source(box).tolist() == [0, 0, *source]
    assert geometry.to_canvas([[0, 0], source]).ravel().tolist() == box
    assert resize != "center_crop" or (np.array(box) * (-1, -1, 1, 1) >= (0, 0, *canvas)).all()


def test_mapping_keeps_shapes_and_can_clip():
    geometry = ModelInput.ultralytics().geometry((1920, 1080))
    assert geometry.to_source([[[320, 0]]]).tolist() == [[[960, -420]]]
    assert geometry.to_source([[-1, 0, 700, 320]], clip=True).tolist() == [[0, 0, 1920, 540]]
    assert geometry.to_source(np.empty((0, 4))).shape == (0, 4)
    assert geometry.to_source([]).size == 0
    with pytest.raises(InvalidRequest, match=r"^coordinates: .* got \[1, 6\]; slice off"):
        geometry.to_source(np.zeros((1, 6)))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"size": 640}, "size: must be a sequence of 2"),
        ({"size": (4097, 1)}, "size: each side must be at most 4096, got 4097x1"),
        ({"resize": "crop"}, "resize: must be one of letterbox, stretch, center_crop"),
        ({"crop_fraction": 0.9}, "crop_fraction: is for center_crop, not letterbox; got 0.9"),
        ({"resize": "center_crop", "crop_fraction": 87.5}, "crop_fraction: must be from"),
        ({"mean": (123.7, 116.3, 103.5)}, r"mean: must be in 0..1 \(divide"),
        ({"mean": "0.5"}, "mean: must be a number"),
        ({"std": 0}, "std: must be above 0"),
        ({"std": float("nan")}, "std: must be above 0"),
        ({"mean": 0.5, "dtype": "uint8"}, "mean: needs a dtype other than uint8"),
        ({"padding": 256}, r"padding\[0\]: is a raw pixel"),
        ({"dtype": "int32"}, "dtype: must be one of"),
        ({"dtype": "int8"}, "scale: is needed for int8"),
        ({"scale": 0.1}, "scale: needs dtype int8, not float32; got 0.1"),
        ({"dtype": "int8", "scale": 1e-9}, "scale: .* got 1e-09"),
        ({"dtype": "int8", "scale": 1, "zero_point": 128}, "zero_point: must be in -128..127"),
        ({"layout": "nchw"}, 'layout: must be "hwc", "chw"'),
        ({"layout": MlaTiled((9, 9, 3)), "dtype": "uint8"}, "layout.tile: must be"),
    ],
)
def test_bad_models(fields, said):
    with pytest.raises(InvalidRequest, match=f"^{said}"):
        ModelInput(**{"size": (8, 8), **fields})


RGB = noise((8, 8, 3))


@pytest.mark.parametrize(
    ("image", "options", "said"),
    [
        (RGB[..., 0], {}, r"image.shape: .* add the channel axis"),
        (noise((3, 8, 8)), {}, r"image.shape: .* if this is CHW"),
        (RGB.astype(np.float32), {}, "image.dtype: .* scale to 0..255"),
        (b"photo", {}, "image: must be an array"),
        ("photo.jpg", {}, "path: 'photo.jpg' does not exist"),
        (RGB[None], {"rois": []}, "image.shape: crops come from one image"),
        (RGB, {"rois": [(0, 0, 2, 2), (1, 1, 0, 4)]}, r"rois\[1\]: must be from 1x1 to 4096x4096"),
        (RGB, {"rois": [(0.5, 0, 2, 2)]}, r"rois\[0\].x: .* for corners, use corners="),
        (RGB, {"rois": (0, 0, 2, 2)}, r"rois\[0\]: must be a Rect"),
        (RGB, {"corners": [(4, 0, 2, 2)]}, r"corners\[0\]: must be finite, with x1 <= x2"),
        (RGB, {"corners": [(0, 0, 2, np.nan)]}, r"corners\[0\]: must be finite"),
        (RGB, {"corners": [0, 0, 2, 2]}, r"corners: must be \[N, 4\]"),
        (RGB, {"corners": [], "rois": []}, "corners: cannot go with rois"),
    ],
)
async def test_bad_images_and_boxes(near, image, options, said):
    with pytest.raises(InvalidRequest, match=f"^{said}"):
        await ModelInput((4, 4)).preprocess(near, image, **options)


async def test_a_refusal_counts_crops_across_jobs(near):
    model = ModelInput((2, 2), interpolation="box_average")
    with pytest.raises(Unsupported, match=r"^rois\[60\]: box_average"):
        await model.preprocess(near, RGB, rois=[(0, 0, 4, 4)] * 60 + [(0, 0, 99, 99)])
    assert (await near.status()).allocated_bytes == 0


def test_models_are_values():
    assert media.ModelInput.imagenet() == ModelInput.imagenet(size=[224, 224])
    assert len({ModelInput.ultralytics(), ModelInput.ultralytics(), ModelInput.imagenet()}) == 2
