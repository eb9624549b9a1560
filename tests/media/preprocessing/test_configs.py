"""ModelInput.from_config, against the steps that each configuration asks of Pillow."""

import json

import numpy as np
import pytest
from PIL import Image

from evrun import InvalidRequest
from evrun.media import ModelInput

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
LEVELS = {"image_mean": MEAN, "image_std": STD}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 28, **LEVELS}
VIT = {"image_processor_type": "ViTImageProcessorFast", "size": 24, **LEVELS}
BIT = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 33}, **LEVELS}
DETR = {"image_processor_type": "DetrImageProcessor"}
TIMM = {"input_size": [3, 28, 28], "interpolation": "bicubic", "crop_pct": 0.9}
LINEAR, CUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def timm(**changes):
    return {"pretrained_cfg": {**TIMM, "mean": MEAN, "std": STD, **changes}}


def saved(folder, config):
    path = folder / ("config.json" if "pretrained_cfg" in config else "preprocessor_config.json")
    path.write_text(json.dumps(config))
    return path


@pytest.mark.parametrize(
    ("config", "resized", "resample", "crop"),
    [
        (CONVNEXT, (47, 32), CUBIC, (9, 2, 37, 30)),
        (CONVNEXT | {"size": {"shortest_edge": 384}}, (384, 384), CUBIC, None),
        (VIT, (24, 24), LINEAR, None),
        (VIT | {"size": {"height": 20, "width": 30}, "resample": 3}, (30, 20), CUBIC, None),
        (BIT | {"crop_size": {"height": 26, "width": 26}}, (49, 33), CUBIC, (11, 3, 37, 29)),
        (DETR | LEVELS | {"size": 40, "max_size": 50}, (50, 34), LINEAR, None),
        (timm(), (46, 31), CUBIC, (9, 2, 37, 30)),  # torchvision rounds 1.5 up
        (timm(crop_mode="squash", crop_pct=1, input_size=[3, 20, 30]), (30, 20), CUBIC, None),
    ],
)
async def test_the_pixels_are_pillows(client, tmp_path, config, resized, resample, crop):
    pixels = np.random.default_rng(0).integers(0, 256, (67, 100, 3), np.uint8)
    model = ModelInput.from_config(saved(tmp_path, config), source_size=(100, 67))
    expected = np.asarray(Image.fromarray(pixels).resize(resized, resample).crop(crop)) / 255
    ready = await model.preprocess(client, pixels)
    np.testing.assert_allclose(ready.array, ((expected - MEAN) / STD).transpose(2, 0, 1), atol=1e-5)
    assert ModelInput.from_config(str(tmp_path), source_size=(100, 67)) == model


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((640, 480), (1066, 800)),
        ((1080, 1920), (750, 1333)),
        ((1334, 800), (1333, 799)),
        ((1334, 799), (1333, 798)),
        ((1334, 100), (1334, 100)),  # its short side is right already, so nothing changes
        ((9000, 1), (1333, 1)),
    ],
)
def test_detrs_size_follows_the_image(tmp_path, source, size):
    assert ModelInput.from_config(saved(tmp_path, DETR), source_size=source).size == size


def test_detr_asks_for_the_images_size(tmp_path):
    with pytest.raises(InvalidRequest, match="source_size: is needed"):
        ModelInput.from_config(saved(tmp_path, DETR))
    assert ModelInput.from_config(tmp_path, size=(64, 48)).size == (64, 48)


def test_the_models_type_stands_for_an_unnamed_processor(tmp_path):
    path = saved(tmp_path, {"size": 32})
    with pytest.raises(InvalidRequest, match="image_processor_type: is missing"):
        ModelInput.from_config(path)
    (tmp_path / "config.json").write_text('\ufeff{"model_type": "vit"}', "utf-8")
    assert ModelInput.from_config(path).resize == "stretch"
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    assert ModelInput.from_config(tmp_path / "config.json").resize == "center_crop"


def test_other_levels_and_changes(tmp_path):
    raw = ModelInput.from_config(
        saved(tmp_path, VIT | {"do_rescale": False, "do_normalize": False})
    )
    assert (raw.mean, raw.std) == ((0,) * 3, (1 / 255,) * 3)
    changed = ModelInput.from_config(saved(tmp_path, CONVNEXT), dtype="uint8", resize="stretch")
    assert (changed.dtype, changed.std, changed.crop_fraction) == ("uint8", (1,) * 3, 1)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"image_processor_type": "SamImageProcessor"}, "got 'SamImageProcessor'"),
        (VIT | {"resample": 1}, "resample: must be 2"),
        (VIT | {"do_resize": False}, "do_resize: must be true"),
        (VIT | {"do_normalize": "no"}, "do_normalize: must be a bool"),
        (VIT | {"do_center_crop": True, "crop_size": 20}, "crop_size: is not supported"),
        (VIT | {"size": {"max_height": 9, "max_width": 9}}, "size: must be a number"),
        (VIT | {"size": 5000}, "at most 4096"),
        (VIT | {"image_std": [0, 1, 1]}, "std: must be above 0"),
        (VIT | {"rescale_factor": 0}, "rescale_factor: must be above 0"),
        (BIT | {"crop_size": 64}, "crop_size: must be a square of at most 33"),
        (CONVNEXT | {"crop_pct": 0}, "crop_pct: must be from"),
        (DETR | {"pad_size": {"height": 9, "width": 9}}, "pad_size"),
        (timm(crop_mode="border"), "got 'border'"),
        (timm(interpolation="lanczos"), "got 'lanczos'"),
        ({"pretrained_cfg": {}}, "input_size: is missing"),
        ([], "must hold a JSON object"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, config, words):
    with pytest.raises(InvalidRequest, match=words):
        ModelInput.from_config(saved(tmp_path, config))


def test_a_wrong_path_is_refused(tmp_path):
    with pytest.raises(InvalidRequest, match="has neither"):
        ModelInput.from_config(tmp_path)
    with pytest.raises(InvalidRequest, match="No such file"):
        ModelInput.from_config(tmp_path / "absent.json")
    with pytest.raises(InvalidRequest, match="must be a str or a Path"):
        ModelInput.from_config({})
