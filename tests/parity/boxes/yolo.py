"""Cases from the `ultralytics` and `yolox` packages."""

from collections.abc import Iterator
from typing import Any

import torch
from ultralytics.nn.modules import head as modules
from ultralytics.utils import DEFAULT_CFG
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import process_mask, scale_boxes, scale_coords
from yolox.models import YOLOXHead
from yolox.utils import postprocess

from tests.parity.boxes.cases import (
    CLASSES,
    THRESHOLD,
    Case,
    Size,
    by_level,
    features,
    operation,
    randomize,
    rows,
)

MOST_MASKS = 1000


def _on_grids(rows: Any, size: Size) -> list[Any]:
    """[channels, anchors] as a head for each level, which is what the rewrite for the MLA gives."""
    grids = [(size[1] // stride, size[0] // stride) for stride in (8, 16, 32)]
    parts = rows.T.split([height * width for height, width in grids])
    return [part.unflatten(0, grid) for part, grid in zip(parts, grids, strict=True)]


def _ultralytics(kind: str, profile: str, task: str) -> Iterator[Case]:
    size = (640, 640) if task == "segmentation" else (640, 384)
    image = (1500, 1411) if task == "segmentation" else (1920, 1080)
    dfl = profile == "yolo_dfl_v1"
    head = getattr(modules, kind)(nc=CLASSES, reg_max=16 if dfl else 1, ch=(16, 16, 16)).eval()
    head.stride = torch.tensor([8.0, 16, 32])
    roles = [randomize(head.cv2, 4), randomize(head.cv3, -2.5 if dfl else -3, 1.2)]
    if task != "detection":
        roles.append(randomize(head.cv4_kpts if kind == "Pose26" else head.cv4))
    basis = randomize([head.proto]) if task == "segmentation" else []

    output = head(features(size))[0]
    predictions = output[0] if basis else output
    iou = DEFAULT_CFG.iou if dfl else 1
    (found,) = non_max_suppression(
        predictions.clone(),
        THRESHOLD,
        iou,
        nc=CLASSES,
        max_det=MOST_MASKS if basis else 10_000,
        max_time_img=60,
    )
    extra = None
    if task == "pose":
        extra = scale_coords(size[::-1], found[:, 6:].reshape(-1, 17, 3), image[::-1])
    elif task == "segmentation":
        extra = process_mask(output[1][0], found[:, 6:], found[:, :4], size[::-1])
    theirs = rows(scale_boxes(size[::-1], found[:, :4], image[::-1]), found[:, 4], found[:, 5])

    fields: dict[str, Any] = {
        "original_image_size": image,
        "resize": "letterbox",
        "nms_iou_threshold": iou if dfl else None,
        "max_detections": MOST_MASKS if basis else 10_000,
    }
    name = f"ultralytics' {kind}"
    op = operation(profile, size, task=task, **fields)
    yield Case(name, op, by_level(*roles) + basis, theirs, extra, dfl)
    if dfl and task == "detection":  # `predictions` is what an export gives
        op = operation("yolo_export_v1", size, **fields)
        yield Case(name, op, [predictions], theirs, has_nms=True)
    if dfl and task != "pose":
        parts = filter(len, predictions[0].tensor_split([4, 4 + CLASSES]))
        heads = by_level(*(_on_grids(part, size) for part in parts)) + basis
        op = operation("yolo_center_v1", size, task=task, **fields)
        yield Case(name, op, heads, theirs, extra, has_nms=True)


def _yolox() -> Case:
    size, head = (640, 384), YOLOXHead(CLASSES, in_channels=[16, 16, 16]).eval()
    roles = (
        randomize(head.reg_preds, 2, 0.2),
        randomize(head.obj_preds, 2),
        randomize(head.cls_preds, -1),
    )
    found = postprocess(head(features(size)), CLASSES, THRESHOLD)[0]
    theirs = rows(3 * found[:, :4], found[:, 4] * found[:, 5], found[:, 6])
    return Case("yolox", operation("yolox_v1", size), by_level(*roles), theirs, has_nms=True)


def cases() -> Iterator[Case]:
    yield _yolox()
    yield from _ultralytics("Detect", "yolo_dfl_v1", "detection")
    yield from _ultralytics("Pose", "yolo_dfl_v1", "pose")
    yield from _ultralytics("Segment", "yolo_dfl_v1", "segmentation")
    yield from _ultralytics("Detect", "yolo26_v1", "detection")
    yield from _ultralytics("Pose26", "yolo26_v1", "pose")
    yield from _ultralytics("Segment26", "yolo26_v1", "segmentation")
