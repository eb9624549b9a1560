"""A detector and a classifier that have real models' ports, and cost next to nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DETECTOR_SIDE, CLASSIFIER_SIDE = 640, 224
OBJECTS = 5

_CLASSES, _ANCHORS, _KINDS = 80, 8400, 1000
_NEIGHBOURS = 8  # anchors that find each object, as in a real YOLO


def write_models(folder: Path) -> Path:
    """As Ultralytics exports them, under the names `detector` and `classifier`."""
    (folder := folder / "models").mkdir()
    _write_detector(folder / "detector.onnx")
    _write_classifier(folder / "classifier.onnx")
    return folder


def _write_detector(path: Path) -> None:
    """Its boxes move at random, so that no two frames have the same crops."""
    heads = np.zeros((1, 4 + _CLASSES, _ANCHORS), np.float32)
    for number in range(OBJECTS):
        for near in range(_NEIGHBOURS):
            anchor = 1000 * number + near
            heads[0, :4, anchor] = 90 + 110 * number + near / 4, 320, 60, 110
            heads[0, 4 + number, anchor] = 0.9 - 0.05 * near
    reach = np.array([6] * 4 + [0] * _CLASSES, np.float32).reshape(1, -1, 1)
    nodes = [
        helper.make_node("Slice", ["images", "starts", "ends"], ["pixel"]),
        helper.make_node("ReduceMax", ["pixel"], ["level"], keepdims=0),
        helper.make_node("RandomUniform", [], ["noise"], shape=reach.shape, seed=1.0),
        helper.make_node("Add", ["noise", "level"], ["sum"]),
        helper.make_node("Mul", ["sum", "reach"], ["shift"]),
        helper.make_node("Add", ["heads", "shift"], ["output0"]),
    ]
    constants = {"heads": heads, "reach": reach, "starts": [0] * 4, "ends": [1] * 4}
    _save(path, "detect", nodes, constants, 1, DETECTOR_SIDE, heads.shape[1:], _CLASSES)


def _write_classifier(path: Path) -> None:
    nodes = [
        helper.make_node("Flatten", ["images"], ["values"]),
        helper.make_node("Slice", ["values", "starts", "ends", "axes"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["output0"]),
    ]
    constants = {"starts": [0], "ends": [_KINDS], "axes": [1]}
    _save(path, "classify", nodes, constants, "batch", CLASSIFIER_SIDE, [_KINDS], _KINDS)


def _save(
    path: Path,
    task: str,
    nodes: Sequence[onnx.NodeProto],
    constants: Mapping[str, Any],
    batch: int | str,
    side: int,
    row: Sequence[int],
    classes: int,
) -> None:
    graph = helper.make_graph(
        nodes,
        task,
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (batch, 3, side, side))],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, (batch, *row))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    names = str({number: f"class {number}" for number in range(classes)})
    facts = {"author": "Ultralytics", "task": task, "imgsz": str([side, side]), "names": names}
    helper.set_model_props(model, facts)
    onnx.save(model, path)
