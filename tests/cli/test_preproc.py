import os
import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import ExifTags, Image

from evrun import sync
from evrun.media import ModelInput
from reference.preproc import preproc
from tests.support.images import noise

COMMAND = "preproc photo.png --size 48x40"
SHAPE = (40, 48, 3)
LETTERBOX = {"destination": (0, 4, 48, 32), "padding": (114, 114, 114)}
UNIT = {"multiplier": (1 / 255,) * 3}
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET_FLAGS = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
IMAGENET = {"offset": 255 * MEAN, "multiplier": 1 / (255 * STD)}


def modelled(pixels, dtype="uint8", layout="contiguous", **params):
    return preproc([pixels], SHAPE, dtype, layout, **{**LETTERBOX, **params})


@pytest.mark.parametrize(
    ("flags", "params"),
    [
        ("", {}),
        ("--resize stretch", {"destination": (0, 0, 48, 40)}),
        *[
            (f"--interpolation {mode}", {"interpolation": mode})
            for mode in ("nearest", "bicubic", "box_average")
        ],
        ("--channel-order bgr --padding 1,2,3", {"output_format": "bgr", "padding": (1, 2, 3)}),
        ("--layout chw --padding 0", {"layout": "planar", "padding": (0, 0, 0)}),
        *[(f"--dtype {d}", {"dtype": d, **UNIT}) for d in ("float32", "float16", "bfloat16")],
        ("--std 1/255", {"dtype": "float32"}),
        (
            f"{IMAGENET_FLAGS} --channel-order bgr",
            {"dtype": "float32", "output_format": "bgr", **IMAGENET},
        ),
        (
            f"{IMAGENET_FLAGS} --scale 0.02 --zero-point -14",
            {"dtype": "int8", "quantization": (1, -14), **IMAGENET, "multiplier": 50 / (255 * STD)},
        ),
        ("--tile 32x16", {"layout": ((16, 32, 3), "compact")}),
        (
            "--dtype bfloat16 --tile 7x5 --tile-channels pad_to_16",
            {"dtype": "bfloat16", "layout": ((5, 7, 3), "pad_to_16"), **UNIT},
        ),
    ],
)
def test_bin_holds_the_models_bytes(connected, photo, flags, params):
    outcome = connected(f"{COMMAND} {flags} -o out.bin")
    assert (outcome.status, outcome.stderr) == (0, "")
    assert Path("out.bin").read_bytes() == modelled(photo, **params)


def test_png_with_an_awkward_name(connected, photo):
    name = "[red]café au lait.PNG"
    assert f"Wrote {name}" in connected(f"{COMMAND} -o '{name}'").stdout
    with Image.open(name) as image:
        assert (image.format, image.size, image.tobytes()) == ("PNG", (48, 40), modelled(photo))


def test_chw_npy_is_what_torchvision_would_give(connected, photo):
    connected(f"preproc photo.png --size 60x40 {IMAGENET_FLAGS} --layout chw -o OUT.NPY")
    values = np.load("OUT.NPY")
    assert (values.dtype, values.flags.c_contiguous) == (np.float32, True)
    np.testing.assert_allclose(values, ((photo / 255 - MEAN) / STD).transpose(2, 0, 1), atol=1e-6)


def test_int8_npy_follows_onnx(connected, photo):
    connected("preproc photo.png --size 60x40 --scale 1/255 --zero-point -128 -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.int8(photo - np.int16(128)), strict=True)


def test_bfloat16_npy_is_widened(connected, photo):
    assert "widened to float32" in connected(f"{COMMAND} --dtype bfloat16 -o out.npy").stdout
    expected = np.frombuffer(modelled(photo, "bfloat16", **UNIT), ml_dtypes.bfloat16)
    np.testing.assert_array_equal(
        np.load("out.npy"), expected.astype(np.float32).reshape(SHAPE), strict=True
    )


def test_gray_gets_three_channels_and_coloured_padding(connected):
    gray = noise((40, 60, 1))
    Image.fromarray(gray[..., 0]).save("photo.png")
    connected(f"{COMMAND} --padding 1,2,3 -o out.bin")
    assert Path("out.bin").read_bytes() == modelled(gray.repeat(3, -1), padding=(1, 2, 3))


def test_json_describes_the_upright_image(connected, photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(photo)).save("photo.png", exif=exif)
    report = connected(f"{COMMAND} --tile 16x8 -o out.bin --json").json
    assert report.pop("timing")["kernel_seconds"] > 0
    layout = {"layout": "mla_tiled", "tile": [8, 16, 3], "channels": "compact"}
    assert report == {
        "file": "photo.png",
        "output": "out.bin",
        "source_size": [60, 40],
        "destination": {"x": 0, "y": 4, "width": 48, "height": 32},
        "spec": {"shape": [40, 48, 3], "dtype": "uint8", **layout},
        "bytes": os.path.getsize("out.bin"),
        "device": "soft",
        "emulated": True,
    }


@pytest.mark.parametrize(
    ("source", "side", "expected"),
    [((3775, 1571), 1280, (0, 373, 1280, 533)), ((4096, 2), 640, (0, 319, 640, 1))],
)
def test_the_letterboxs_corners_map_back(connected, source, side, expected):
    Image.new("L", source, 255).save("white.bmp")
    report = connected(f"preproc white.bmp --size {side}x{side} -o out.npy --json").json
    x, y, width, height = report["destination"].values()
    assert (x, y, width, height) == expected
    rows, columns = np.nonzero(np.load("out.npy")[..., 0] == 255)
    corners = np.array([(columns.min(), rows.min()), (columns.max() + 1, rows.max() + 1)])
    mapped = (corners - (x, y)) * report["source_size"] / (width, height)
    assert mapped.tolist() == [[0, 0], list(source)]


def test_a_new_file_has_the_usual_permissions(connected, photo):
    connected(f"{COMMAND} -o out.bin")
    assert os.stat("out.bin").st_mode == os.stat("photo.png").st_mode
    assert sorted(os.listdir()) == ["out.bin", "photo.png"]


def test_a_replaced_file_keeps_its_link_and_permissions(connected, photo):
    Path("real.bin").touch(0o600)
    Path("link.bin").symlink_to("real.bin")
    connected(f"{COMMAND} -o link.bin")
    assert Path("real.bin").read_bytes() == modelled(photo)
    assert stat.S_IMODE(os.stat("real.bin").st_mode) == 0o600


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--preset imagenet", ModelInput.imagenet()),
        (
            "--preset imagenet --dtype uint8 --layout hwc",
            ModelInput.imagenet(dtype="uint8", layout="hwc"),
        ),
        (
            "--preset imagenet --resize stretch --size 9x7",
            ModelInput.imagenet((9, 7), resize="stretch"),
        ),
        ("--preset ultralytics", ModelInput.ultralytics()),
        ("--preset ultralytics --scale 0.01", ModelInput.ultralytics(dtype="int8", scale=0.01)),
        (
            "--size 8x8 --resize center_crop --crop-fraction 8/10",
            ModelInput((8, 8), "center_crop", crop_fraction=0.8, dtype="uint8"),
        ),
    ],
)
def test_presets(connected, daemon, photo, flags, model):
    assert connected(f"preproc photo.png {flags} -o out.npy").status == 0
    with sync.connect(daemon.address) as client:
        expected = model.preprocess_sync(client, photo).array
    assert (np.load("out.npy").dtype, np.load("out.npy").shape) == (expected.dtype, expected.shape)
    assert np.array_equal(np.load("out.npy"), expected)


def test_a_presets_picture(connected, photo):
    assert connected("preproc photo.png --preset imagenet -o out.png").status == 0
    expected = Image.fromarray(photo).resize((384, 256), Image.BILINEAR).crop((80, 16, 304, 240))
    with Image.open("out.png") as picture:
        assert picture.tobytes() == expected.tobytes()


def test_a_photo_that_is_too_large_for_preproc(connected):
    white = Image.new("RGB", (6001, 1003))
    white.paste("white", (3000, 0, 6001, 1003))
    white.save("large.jpg")
    report = connected("preproc large.jpg --size 240x240 -o out.npy --json").json
    assert report["source_size"] == [6001, 1003]
    assert report["destination"] == {"x": 0, "y": 100, "width": 240, "height": 40}
    expected = np.full((240, 240, 3), 114)
    expected[100:140, :120], expected[100:140, 120:] = 0, 255
    assert np.array_equal(np.load("out.npy"), expected)
