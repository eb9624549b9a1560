"""The example for Ultralytics' exports, on a small export of our own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

pytest.importorskip("onnxruntime")  # the newest Python may have none
from examples import ultralytics_onnx

ROOT = Path(__file__).parents[2]


def write_export(**changes):
    """Its scores are scaled by the input's top-left value, a letterbox's 114 / 255."""
    anchors = [[150, 150, 100, 50, 0, 2], [152, 150, 100, 50, 0, 1.9], [50, 99, 20, 30, 1, 0]]
    anchors.append([175, 150, 100, 50, 0, 1.5])
    values = np.float32(anchors).T[None]
    constants = {
        "boxes": values[:, :4],
        "weights": values[:, 4:],
        "first": np.int64([0]),
        "flat": np.int64([-1]),
    }
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        export (float[1, 3, 320, 300] images) => (float[1, 6, 4] output0) {
            values = Reshape(images, flat)
            corner = Gather(values, first)
            scores = Mul(weights, corner)
            output0 = Concat<axis = 1>(boxes, scores)
        }""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    facts = {"task": "detect", "imgsz": "[320, 300]", "names": "{0: 'cup', 1: 'spoon'}"}
    onnx.helper.set_model_props(model, facts | changes)
    onnx.save(model, "model.onnx")


def test_an_ultralytics_export():
    write_export()
    command = [sys.executable, ROOT / "examples/ultralytics_onnx.py", "model.onnx"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # The photograph is halved, and lies 60 rows down. The second anchor is suppressed. The last
    # has an IoU of 0.6 with the first, which Ultralytics allows.
    spoons = "spoon 89% 200x100 at (200, 130); spoon 67% 200x100 at (250, 130)"
    assert shown == f"{spoons}; cup 45% 40x60 at (80, 48)\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "pose"}, "must be detect, got pose"),
        ({"end2end": "True"}, "selects its own boxes"),
        ({"args": "{'batch': 1, 'nms': True}"}, "selects its own boxes"),
    ],
)
def test_other_exports_are_refused(changes, message):
    write_export(**changes)
    with pytest.raises(SystemExit, match=message):
        ultralytics_onnx.Export("model.onnx")
