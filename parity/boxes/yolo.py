"""Cases from the `ultralytics` and `yolox` packages."""

from collections.abc import Iterator
from typing import Any

import torch
from ultralytics.nn.modules import head as modules
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import process_mask, scale_boxes, scale_coords, xywh2xyxy, xyxy2xywh
from yolox.models import YOLOXHead
from yolox.utils import postprocess

from parity.boxes.cases import (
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


def _suppress(predictions: Any, iou: float) -> Any:
    return non_max_suppression(
        predictions.clone(), THRESHOLD, iou or 1, nc=CLASSES, max_det=10_000, max_time_img=60
    )[0]


def _suppress_in_image(predictions: Any, size: Size, image: Size, iou: float) -> Any:
    """Their steps in our order, to show that nothing else separates the results."""
    corners = scale_boxes(size[::-1], xywh2xyxy(predictions[0, :4].T), image[::-1]).round()
    return _suppress(torch.cat([xyxy2xywh(corners).T, predictions[0, 4:]])[None], iou)


def _ultralytics(kind: str, profile: str, task: str, iou: float) -> Iterator[Case]:
    size = (640, 640) if task == "segmentation" else (640, 384)
    image = (1500, 1411) if task == "segmentation" else (1920, 1080)
    dfl = profile == "yolo_dfl_v1"
    head = getattr(modules, kind)(nc=CLASSES, reg_max=16 if dfl else 1, ch=(16, 16, 16)).eval()
    head.stride = torch.tensor([8.0, 16, 32])
    roles = [randomize(head.cv2, 4), randomize(head.cv3, -2 if iou else -3, 1.2)]
    if task != "detection":
        roles.append(randomize(head.cv4_kpts if kind == "Pose26" else head.cv4))
    basis = randomize([head.proto]) if task == "segmentation" else []

    output = head(features(size))[0]
    predictions = output[0] if basis else output
    found = _suppress(predictions, iou)
    extra = None
    if task == "pose":
        extra = scale_coords(size[::-1], found[:, 6:].reshape(-1, 17, 3), image[::-1])
    elif task == "segmentation":
        extra = process_mask(output[1][0], found[:, 6:], found[:, :4], size[::-1])
    theirs = rows(scale_boxes(size[::-1], found[:, :4], image[::-1]), found[:, 4], found[:, 5])

    fields: dict[str, Any] = {
        "original_image_size": image,
        "resize": "letterbox",
        "nms_iou_threshold": iou,
        "max_detections": 10_000 if iou else 1000,
    }
    # They suppress before clipping and rounding, and we do so after.
    name, share = f"ultralytics' {kind}", 0.85 if iou else 1
    op = operation(profile, size, task=task, **fields)
    yield Case(name, op, by_level(*roles) + basis, theirs, extra, share)
    if dfl and task == "detection":  # `predictions` is what an export gives
        op = operation("yolo_export_v1", size, **fields)
        yield Case(name, op, [predictions], theirs, None, share)
        if iou:
            theirs = _suppress_in_image(predictions, size, image, iou)
            yield Case(f"{name}, clipped and rounded first", op, [predictions], theirs, None, 0.999)


def _yolox(iou: float) -> Case:
    size, head = (640, 384), YOLOXHead(CLASSES, in_channels=[16, 16, 16]).eval()
    roles = (
        randomize(head.reg_preds, 2, 0.2),
        randomize(head.obj_preds, 2),
        randomize(head.cls_preds, -1),
    )
    found = postprocess(head(features(size)), CLASSES, THRESHOLD, iou or 1)[0]
    theirs = rows(3 * found[:, :4], found[:, 4] * found[:, 5], found[:, 6])
    op = operation("yolox_v1", size, nms_iou_threshold=iou)
    return Case("yolox", op, by_level(*roles), theirs, None, 0.95 if iou else 1)


def cases() -> Iterator[Case]:
    for iou in (0, 0.45):
        yield from _ultralytics("Detect", "yolo_dfl_v1", "detection", iou)
        yield _yolox(iou)
    yield from _ultralytics("Pose", "yolo_dfl_v1", "pose", 0)
    yield from _ultralytics("Segment", "yolo_dfl_v1", "segmentation", 0)
    yield from _ultralytics("Detect", "yolo26_v1", "detection", 0)
    yield from _ultralytics("Pose26", "yolo26_v1", "pose", 0)
    yield from _ultralytics("Segment26", "yolo26_v1", "segmentation", 0)
