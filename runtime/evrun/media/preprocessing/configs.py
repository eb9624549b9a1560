"""Reads a model's preprocessing from Hugging Face's or timm's configuration.

The result is ModelInput's fields. Where the size follows the image, `side_limits` stands for it.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evkernels.errors import shown
from evkernels.values import coercer
from evrun.config.small_files import read_json
from evrun.errors import InvalidRequest
from evrun.media.geometry import Size, positive_size
from evrun.media.preprocessing.side_limits import SideLimits

PROCESSOR_FILE = "preprocessor_config.json"
MODEL_FILE = "config.json"

Fields = dict[str, Any]

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_CLIP = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_SQUARE = {"size": 224, "default_to_square": True}
_CROPPED = {"size": 224, "do_center_crop": True, "crop_size": 224}
_DETR = {**_IMAGENET, "size": 800, "max_size": 1333}
_EVERY_PROCESSOR = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    **dict.fromkeys(("do_center_crop", "default_to_square"), False),
    "rescale_factor": 1 / 255,
    "resample": 2,
}
# What each of transformers' processors assumes for a key that its file leaves out.
PROCESSORS: dict[str, Mapping[str, Any]] = {
    "Beit": {**_HALVES, **_SQUARE, "resample": 3, "crop_size": 224},
    "Bit": {**_CLIP, **_CROPPED, "resample": 3},
    "CLIP": {**_CLIP, **_CROPPED, "resample": 3},
    "ConditionalDetr": _DETR,
    "ConvNext": {**_HALVES, "size": 384, "resample": 3, "crop_pct": 0.875},
    "DeformableDetr": _DETR,
    "Detr": _DETR,
    "MobileNetV1": {**_HALVES, **_CROPPED, "size": 256},
    "MobileNetV2": {**_HALVES, **_CROPPED, "size": 256},
    "RTDetr": {**_IMAGENET, "size": {"height": 640, "width": 640}, "do_normalize": False},
    "Siglip": {**_HALVES, "size": {"height": 224, "width": 224}, "resample": 3},
    "ViT": {**_HALVES, **_SQUARE},
}
# Older files name no processor, and transformers then goes by the model's type.
PROCESSOR_OF_MODEL = {
    **dict.fromkeys(("vit", "vit_mae", "vit_msn", "swin", "swinv2"), "ViT"),
    **dict.fromkeys(("resnet", "regnet", "convnext", "convnextv2", "cvt"), "ConvNext"),
    **dict.fromkeys(("bit", "dinov2"), "Bit"),
    "beit": "Beit",
    "clip": "CLIP",
    "detr": "Detr",
    "rt_detr": "RTDetr",
}
_CONVNEXT_STRETCHES_FROM = 384
_PILLOW_FILTERS = {2: "bilinear_antialias", 3: "bicubic_antialias"}
_TIMM_FILTERS = {"bilinear": "bilinear_antialias", "bicubic": "bicubic_antialias"}


def read_input_fields(path: Path) -> Fields:
    """`path` is either file, or their folder."""
    if path.is_dir():
        found = [path / name for name in (PROCESSOR_FILE, MODEL_FILE) if (path / name).exists()]
        if not found:
            raise InvalidRequest("", f"has neither {PROCESSOR_FILE} nor {MODEL_FILE}")
        path = found[0]
    config = read_json(path)
    if is_timm(config):
        return _in_file(path, _from_timm, config["pretrained_cfg"])
    if path.name == MODEL_FILE:
        if not (path := path.with_name(PROCESSOR_FILE)).exists():
            rule = f"is not timm's, and has no {PROCESSOR_FILE} beside it"
            raise InvalidRequest(MODEL_FILE, f"{rule} to say how an image is prepared")
        config = read_json(path)
    return _in_file(path, _from_transformers, config, _processor(config, path))


def is_timm(config: Mapping[str, Any]) -> bool:
    return isinstance(config.get("pretrained_cfg"), dict)


def _in_file(path: Path, read: Any, *arguments: Any) -> Fields:
    try:
        return {"layout": "chw", **read(*arguments)}
    except InvalidRequest as error:
        raise InvalidRequest(f"{path.name}: {error.field}", error.reason) from None


def _processor(config: Mapping[str, Any], path: Path) -> str:
    if named := config.get("image_processor_type") or config.get("feature_extractor_type"):
        name = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", str(named))
        if name in PROCESSORS:
            return name
        rule = f"must be the processor of {', '.join(PROCESSORS)}; got {shown(named)}"
    else:
        beside = path.with_name(MODEL_FILE)
        model_type = read_json(beside).get("model_type") if beside.exists() else None
        if name := PROCESSOR_OF_MODEL.get(str(model_type), ""):
            return name
        rule = f"is missing, and no {MODEL_FILE} beside it has a model_type that implies one"
    raise InvalidRequest(f"{path.name}: image_processor_type", rule)


def _from_transformers(given: Mapping[str, Any], processor: str) -> Fields:
    config = {**_EVERY_PROCESSOR, **PROCESSORS[processor]}
    config |= {key: value for key, value in given.items() if value is not None}
    if not _get(config, "do_resize", bool):
        raise InvalidRequest("do_resize", "must be true, or the input has no known size")
    if "pad_size" in config:
        raise InvalidRequest("pad_size", "is not supported: evrun pads only a centred letterbox")
    if not (interpolation := _PILLOW_FILTERS.get(resample := _get(config, "resample", int))):
        raise InvalidRequest("resample", f"must be 2 (bilinear) or 3 (bicubic), got {resample}")
    return {**_placement(config, processor), **_levels(config), "interpolation": interpolation}


def _placement(config: Mapping[str, Any], processor: str) -> Fields:
    size, crop = config["size"], None
    if _get(config, "do_center_crop", bool):
        crop = _sides(config.get("crop_size"), "crop_size")
    if isinstance(size, int) and not config["default_to_square"]:
        longest = config["max_size"] if PROCESSORS[processor] is _DETR else None
        size = {"shortest_edge": size, "longest_edge": longest}
    edges = {k: v for k, v in size.items() if v is not None} if isinstance(size, dict) else {}
    if edges.keys() == {"shortest_edge", "longest_edge"} and not crop:
        limits = coercer(SideLimits)((edges["shortest_edge"], edges["longest_edge"]), "size")
        return {"resize": "stretch", "side_limits": limits}
    if edges.keys() != {"shortest_edge"}:
        sides = _sides(size, "size")
        if crop not in (None, sides):
            raise InvalidRequest("crop_size", "is not supported after a stretch to another size")
        return {"resize": "stretch", "size": sides}
    short, _ = _sides(edges["shortest_edge"], "size.shortest_edge")
    if processor == "ConvNext":
        if crop not in (None, (short, short)):
            raise InvalidRequest("crop_size", "is not supported after ConvNext's own crop")
        if short >= _CONVNEXT_STRETCHES_FROM:
            return {"resize": "stretch", "size": (short, short)}
        crop, short = (short, short), _before_crop(short, config)
    if not crop or crop[0] != crop[1] or crop[0] > short:
        rule = f"must be a square of at most {short}, with do_center_crop, after that shortest_edge"
        raise InvalidRequest("crop_size", f"{rule}; got {crop}")
    return _center_crop(crop[0], short, "floor")


def _levels(config: Mapping[str, Any]) -> Fields:
    """ModelInput divides by 255, so another factor goes into the mean and the std."""
    factor = _get(config, "rescale_factor", float) if _get(config, "do_rescale", bool) else 1
    if not 0 < factor < math.inf:
        raise InvalidRequest("rescale_factor", f"must be above 0, got {factor}")
    white = 1 if math.isclose(255 * factor, 1) else 255 * factor
    if not _get(config, "do_normalize", bool):
        return {"mean": 0.0, "std": 1 / white}
    return {
        name: tuple(level / white for level in _triple(config, f"image_{name}"))
        for name in ("mean", "std")
    }


def _from_timm(config: Mapping[str, Any]) -> Fields:
    channels, height, width = _get(config, "input_size", tuple[int, int, int])
    if channels != 3:
        raise InvalidRequest("input_size", f"must have 3 channels, got {channels}")
    size = positive_size((width, height), "input_size")
    if not (interpolation := _TIMM_FILTERS.get(name := _get(config, "interpolation", str))):
        raise InvalidRequest("interpolation", f"must be bilinear or bicubic, got {shown(name)}")
    fields = {key: _triple(config, key) for key in ("mean", "std")}
    mode = config.get("crop_mode") or "center"
    resized = _before_crop(width, config), _before_crop(height, config)
    if mode == "squash" and resized == size:
        placement = {"resize": "stretch", "size": size}
    elif mode == "center" and width == height:
        placement = _center_crop(width, resized[0], "nearest_even")
    else:
        rule = "must be center with a square input_size, or squash with a crop_pct of 1"
        raise InvalidRequest("crop_mode", f"{rule}; got {shown(mode)}")
    return {**fields, **placement, "interpolation": interpolation}


def _before_crop(side: int, config: Mapping[str, Any]) -> int:
    if not 0.05 <= (share := _get(config, "crop_pct", float)) <= 1:
        raise InvalidRequest("crop_pct", f"must be from 0.05 to 1, got {share}")
    return int(side / share)


def _center_crop(side: int, resized: int, origin: str) -> Fields:
    fields = {"size": (side, side), "crop_fraction": side / resized, "crop_origin": origin}
    return {"resize": "center_crop", **fields}


def _sides(size: Any, field: str) -> Size:
    if isinstance(size, int):
        return positive_size((size, size), field)
    if isinstance(size, list):
        return positive_size(size[::-1], field)
    if isinstance(size, dict) and {k for k, v in size.items() if v} == {"height", "width"}:
        return positive_size((size["width"], size["height"]), field)
    raise InvalidRequest(field, f"must be a number, or a height and a width; got {shown(size)}")


def _triple(config: Mapping[str, Any], key: str) -> Any:
    if isinstance(config.get(key), list | tuple):
        return _get(config, key, tuple[float, float, float])
    return (_get(config, key, float),) * 3


def _get(config: Mapping[str, Any], key: str, kind: Any) -> Any:
    if key not in config:
        raise InvalidRequest(key, "is missing")
    return coercer(kind)(config[key], key)
