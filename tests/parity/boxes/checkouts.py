"""Cases from families whose makers publish no package, given clones of their repositories."""

import ast
import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torchvision
import yaml
from torchvision.ops import box_convert

from tests.parity.boxes.cases import (
    CLASSES,
    THRESHOLD,
    Case,
    by_level,
    features,
    hwc,
    one_class_each,
    operation,
    randomize,
    rows,
)

SIZE = (640, 384)


def _load(folder: Path, wanted: dict[str, str], **given: Any) -> Any:
    """Runs only the named definitions: importing these files would install and download things."""
    scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np} | given
    for file, names in wanted.items():
        tree = ast.parse((folder / file).read_text(encoding="utf-8"))
        tree.body = [node for node in tree.body if getattr(node, "name", "") in names.split()]
        exec(compile(tree, file, "exec"), scope)
    return SimpleNamespace(**scope)


def _suppressed(folder: Path, file: str, predictions: Any, **options: Any) -> Any:
    """Their NMS at its own IoU. Each row has corners, the score, the class and any coefficients."""
    to_corners = functools.partial(box_convert, in_fmt="cxcywh", out_fmt="xyxy")
    clock = SimpleNamespace(time=lambda: 0)  # they give up after a time
    given = {"torchvision": torchvision, "xywh2xyxy": to_corners, "time": clock}
    code = _load(folder, {file: "non_max_suppression"}, **given)
    return code.non_max_suppression(predictions, THRESHOLD, **options)[0]


def _in_image(found: Any) -> Any:
    return rows(3 * found[:, :4], found[:, 4], found[:, 5])


def _anchored_yolo(kind: Any, config: Path, size: tuple[int, int]) -> tuple[Any, Any]:
    anchors = yaml.safe_load(config.read_text(encoding="utf-8"))["anchors"]
    head = kind(CLASSES, anchors, ch=(16, 16, 16)).eval()
    head.stride = torch.tensor([8.0, 16, 32])
    head.anchors /= head.stride.view(-1, 1, 1)  # as their models do
    means = torch.full((3, head.no, 1, 1), -0.7)
    means[:, [2, 3, 5]] = 1.5  # large boxes, mostly of one class, so that NMS has work to do
    return randomize(head.m, means.flatten(0, 1)), head(features(size))


def _yolov5(folder: Path) -> Iterator[Case]:
    wanted = {
        "models/yolo.py": "Detect Segment",
        "utils/segment/general.py": "crop_mask process_mask",
    }
    basis = torch.randn(1, 32, 160, 160)
    code = _load(folder, wanted, check_version=lambda *_: True, Proto=lambda *_: lambda _: basis)
    config = folder / "models/yolov5s.yaml"
    heads, output = _anchored_yolo(code.Detect, config, SIZE)
    found = _suppressed(folder, "utils/general.py", output[0], max_det=10_000)
    yield Case("yolov5's Detect", operation("yolov5_v1", SIZE), heads, _in_image(found), None, True)
    op = operation("yolov5_export_v1", SIZE)  # an export gives only the first output
    yield Case("yolov5's Detect", op, output[:1], _in_image(found), has_nms=True)

    size = (640, 640)
    heads, output = _anchored_yolo(code.Segment, config, size)
    found = _suppressed(folder, "utils/general.py", output[0], max_det=2000, nm=32)
    masks = code.process_mask(basis[0], found[:, -32:], found[:, :4], size)
    # They keep an anchor's coefficients after its scores, in the same head.
    parts = [head.unflatten(2, (3, -1)).split([5 + CLASSES, 32], 3) for head in heads]
    heads = [part.flatten(2) for level in parts for part in level] + [hwc(basis)]
    op = operation("yolov5_v1", size, task="segmentation", max_detections=2000)
    yield Case("yolov5's Segment", op, heads, _in_image(found), masks, has_nms=True)
    op = operation("yolov5_export_v1", size, task="segmentation", max_detections=2000)
    yield Case("yolov5's Segment", op, output[:2], _in_image(found), masks, has_nms=True)


def _yolov7(folder: Path) -> Iterator[Case]:
    code = _load(folder, {"models/yolo.py": "Detect"})
    heads, output = _anchored_yolo(code.Detect, folder / "cfg/deploy/yolov7.yaml", SIZE)
    theirs = _in_image(_suppressed(folder, "utils/general.py", output[0]))
    op = operation("yolov7_v1", SIZE, max_detections=300)  # their code keeps no more
    yield Case("yolov7's Detect", op, heads, theirs, has_nms=True)


def _yolov6(folder: Path) -> Iterator[Case]:
    wanted = {
        "yolov6/models/effidehead.py": "Detect",
        "yolov6/assigners/anchor_generator.py": "generate_anchors",
        "yolov6/utils/general.py": "dist2bbox",
    }
    code = _load(folder, wanted, torch_1_10_plus=True)
    layers = [torch.nn.Conv2d(16, channels, 1) for channels in (16, 16, 16, CLASSES, 4) * 3]
    head = code.Detect(CLASSES, head_layers=layers, use_dfl=False).eval()
    roles = randomize(head.reg_preds, 4), randomize(head.cls_preds, -2)
    found = _suppressed(folder, "yolov6/utils/nms.py", head(features(SIZE)), max_det=10_000)
    op = operation("yolov6_v1", SIZE)
    yield Case("YOLOv6's Detect", op, by_level(*roles), _in_image(found), has_nms=True)


def _centernet(folder: Path) -> Iterator[Case]:
    wanted = {
        "src/lib/models/decode.py": "_nms _topk ctdet_decode",
        "src/lib/models/utils.py": "_gather_feat _transpose_and_gather_feat",
    }
    grid = (SIZE[1] // 4, SIZE[0] // 4)
    heat = one_class_each(1, *grid)
    sizes, offsets = 1 + 20 * torch.rand(1, 2, *grid), torch.rand(1, 2, *grid)
    found = _load(folder, wanted).ctdet_decode(heat.sigmoid(), sizes, offsets, K=4000)[0]
    found = found[found[:, 4] >= THRESHOLD]
    theirs = rows(3 * 4 * found[:, :4], found[:, 4], found[:, 5])
    heads = [hwc(head) for head in (heat, sizes, offsets)]
    yield Case("CenterNet's ctdet_decode", operation("centernet_v1", SIZE), heads, theirs)


def _ssd300(folder: Path) -> Iterator[Case]:
    wanted = {
        "utils.py": "calc_iou_tensor Encoder DefaultBoxes dboxes300_coco",
        "model.py": "SSD300",
    }
    given = {"sqrt": math.sqrt, "itertools": itertools, "ResNet": lambda _: None}
    code = _load(folder / "PyTorch/Detection/SSD/ssd", wanted, **given)
    backbone = torch.nn.Conv2d(3, 16, 1)
    backbone.out_channels = [16] * 6
    network = code.SSD300(backbone).eval()
    roles = randomize(network.loc), randomize(network.conf, std=3)
    encoder = code.Encoder(code.dboxes300_coco())
    outputs = network(torch.zeros(1, 3, 38, 38))
    ((corners, classes, scores),) = encoder.decode_batch(*outputs, max_output=10_000)
    theirs = rows(900 * corners, scores, classes)[scores >= THRESHOLD]
    op = operation("ssd_v1", (300, 300), ssd_recipe="ssd300", num_classes=network.label_num)
    yield Case("NVIDIA's SSD300", op, by_level(*roles), theirs, has_nms=True)


_FAMILIES = {
    "yolov5": _yolov5,
    "yolov7": _yolov7,
    "YOLOv6": _yolov6,
    "CenterNet": _centernet,
    "DeepLearningExamples": _ssd300,
}


def cases(folder: str | None) -> Iterator[Case]:
    for name, family in _FAMILIES.items():
        if folder and Path(folder, name).is_dir():
            yield from family(Path(folder, name))
        else:
            print(f"Not checked: CHECKOUTS has no clone of {name}")
