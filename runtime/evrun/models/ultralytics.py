"""Reads the metadata that Ultralytics' exporter, or YOLOv5's own, puts inside an ONNX file."""

import ast
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from evkernels.errors import shown
from evkernels.ops.box_decode.parameters import BoxProfile, ScoreActivation
from evkernels.ops.infer.parameters import ModelPort
from evrun.errors import InvalidRequest
from evrun.media.geometry import positive_size
from evrun.models.facts import Facts
from evrun.models.labels import MOST_LABEL_BYTES, labels_in
from evrun.models.recipe import Task

_LEVELS = {"mean": 0.0, "std": 1.0}
_LETTERBOX = {**_LEVELS, "resize": "letterbox", "padding": 114}
_TASKS = (Task.DETECT, Task.POSE, Task.SEGMENT, Task.CLASSIFY)
_KEYPOINTS = [17, 3]


def read_ultralytics(
    metadata: Mapping[str, str], outputs: Sequence[ModelPort], profile: BoxProfile | None
) -> Facts | None:
    """None if it is neither exporter's. `profile` is NAME.toml's, if that has one."""
    if metadata.get("author") == "Ultralytics" or metadata.keys() >= {"task", "imgsz", "names"}:
        facts = _ultralytics(metadata, profile)
    elif metadata.keys() >= {"stride", "names"}:
        facts = _yolov5(outputs)
    else:
        return None
    facts.values["heads"] = tuple(port.name for port in outputs)
    with facts.reading("labels"):
        facts.values["labels"] = labels_in(_literal(metadata, "names"), "the metadata's names")
    return facts


def _ultralytics(metadata: Mapping[str, str], profile: BoxProfile | None) -> Facts:
    facts = Facts("Ultralytics' metadata", {"activation": ScoreActivation.IDENTITY})
    with facts.reading("task"):
        facts.values["task"] = _task(metadata)
    with facts.reading("profile"):
        facts.values["profile"] = profile = profile or _profile(metadata)
    with facts.reading("input"):
        sides = _literal(metadata, "imgsz")
        height, width = positive_size(sides, "the metadata's imgsz")
        if metadata.get("task") == Task.CLASSIFY:
            resize = "center_crop" if width == height else "stretch"
            facts.input = {**_LEVELS, "resize": resize, "interpolation": "bilinear_antialias"}
        elif profile == BoxProfile.RT_DETR_EXPORT_V1:
            facts.input = {**_LEVELS, "resize": "stretch"}
        else:
            facts.input = dict(_LETTERBOX)
        facts.input["size"] = (width, height)
    return facts


def _task(metadata: Mapping[str, str]) -> Task:
    way_out = 'with task = "other", stages.Model gives its raw outputs'
    if (task := metadata.get("task")) not in _TASKS:
        rule = f"must be one of {', '.join(_TASKS)}, got {shown(task)}"
        raise InvalidRequest("the metadata's task", f"{rule}; {way_out}")
    if task == Task.POSE and (shape := _literal(metadata, "kpt_shape")) not in (
        _KEYPOINTS,
        tuple(_KEYPOINTS),
    ):
        rule = f"must be {_KEYPOINTS} for BoxDecode, got {shown(shape)}"
        raise InvalidRequest("the metadata's kpt_shape", f"{rule}; {way_out}")
    return Task(task)


def _profile(metadata: Mapping[str, str]) -> BoxProfile:
    """An older export says less. If it is of another kind, its shapes then fail the check."""
    if metadata.get("head") == "RTDETRDecoder":
        return BoxProfile.RT_DETR_EXPORT_V1
    arguments = _literal(metadata, "args") if "args" in metadata else {}
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    if has_nms or metadata.get("end2end") == "True":
        return BoxProfile.END_TO_END_V1
    return BoxProfile.YOLO_EXPORT_V1


def _yolov5(outputs: Sequence[ModelPort]) -> Facts:
    """It records no task, so its outputs' ranks tell."""
    facts, ranks = Facts("YOLOv5's metadata"), [len(port.shape) for port in outputs]
    if ranks == [2]:
        facts.values = {"task": Task.CLASSIFY, "activation": ScoreActivation.SOFTMAX}
        facts.doubts["input"] = "YOLOv5's classifiers crop before they resize, and evrun after"
        return facts
    facts.values = {"profile": BoxProfile.YOLOV5_EXPORT_V1, "activation": ScoreActivation.IDENTITY}
    facts.input = dict(_LETTERBOX)
    if ranks in ([3], [3, 4]):
        facts.values["task"] = Task.DETECT if ranks == [3] else Task.SEGMENT
    else:
        facts.doubts["task"] = "its outputs are not those of YOLOv5's detection or segmentation"
    return facts


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """The exporters write values as Python shows them. Nothing is run to read one."""
    field = f"the metadata's {key}"
    if key not in metadata:
        raise InvalidRequest(field, "is missing")
    if len(text := metadata[key]) > MOST_LABEL_BYTES:
        raise InvalidRequest(field, f"must be at most {MOST_LABEL_BYTES} bytes, got {len(text)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise InvalidRequest(field, f"must be a Python literal, got {shown(text)}") from None
