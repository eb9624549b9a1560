"""Says what is not known of a model, with the lines that would settle it."""

import json
from collections.abc import Sequence

from evkernels.ops.infer.parameters import ModelPort
from evrun.errors import InvalidRequest
from evrun.models.facts import Facts

_NO_FILES = "it has no Ultralytics metadata, and no files from Hugging Face or timm"
_LINES = {
    "task": 'task = "classify"  # or "detect", "pose", "segment", "other"',
    "labels": 'labels = ["cat", "dog"]  # or "labels.txt", with one on each line',
    "profile": 'profile = "yolo_export_v1"  # the family, among BoxDecode\'s profiles',
    "activation": 'activation = "softmax"  # or "sigmoid"; "identity" for probabilities',
    "input.size": "size = [224, 224]  # width, height",
    "input.resize": 'resize = "stretch"  # or "letterbox", "center_crop"',
    "input.mean": "mean = [0.485, 0.456, 0.406]  # a value is (pixel / 255 - mean) / std",
    "input.std": "std = [0.229, 0.224, 0.225]",
    "input.scale": "scale = 0.0186  # a code is round(value / scale) + zero_point",
    "input.zero_point": "zero_point = -14",
}
_MOST_HEADS = 24


def not_known(
    missing: Sequence[str], found: Facts, own_name: str, outputs: Sequence[ModelPort]
) -> InvalidRequest:
    """The first line gives the cause, and the others are TOML."""
    topics = dict.fromkeys(key.partition(".")[0] for key in missing)
    causes = dict.fromkeys(found.doubts[topic] for topic in topics if topic in found.doubts)
    silence = f"{found.origin} does not say" if found.origin else _NO_FILES
    names = json.dumps([port.name[:80] for port in outputs[:_MOST_HEADS]])
    known = {**_LINES, "heads": f"heads = {names}  # only those to decode, in the profile's order"}
    if "task" in missing and "task" in found.doubts and "activation" in found.values:
        known["task"] = 'task = "other"'  # an exporter named one that no stage decodes
    lines = [known[key] for key in missing if "." not in key]
    if "input" in topics:
        lines += ["[input]", *(known[key] for key in missing if "." in key)]
    *first, last = topics
    subject = f"{', '.join(first)} and {last}" if first else last
    return InvalidRequest(
        "",
        f"evrun cannot tell its {subject}: {'; '.join(causes) or silence}. Put these lines in "
        f"{own_name}, with the model's own values:\n" + "\n".join(lines),
    )
