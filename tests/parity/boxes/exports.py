"""Cases from what Ultralytics' heads give when they are exported, and from both RT-DETRs."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import RTDetrImageProcessorPil
from ultralytics.engine.exporter import NMSModel
from ultralytics.models.rtdetr import RTDETRPredictor
from ultralytics.nn.modules import head as modules
from ultralytics.utils import DEFAULT_CFG
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import process_mask, scale_boxes, scale_coords

from tests.parity.boxes.cases import (
    CLASSES,
    THRESHOLD,
    Case,
    Size,
    features,
    operation,
    randomize,
    rows,
)

IMAGE, MOST, MASK_SIDE, OPEN_IMAGES = (1500, 1111), 1000, 160, 601
TASKS = {"Detect": "detection", "Pose": "pose", "Segment": "segmentation"}


def _exported_head(kind: str, classes: int, end_to_end: bool) -> Any:
    """Its last layers give noise. Those of YOLO26 have no bins."""
    bins = 1 if end_to_end else 16
    head = getattr(modules, kind)(nc=classes, reg_max=bins, end2end=end_to_end, ch=(16, 16, 16))
    head.stride, head.export, head.format = torch.tensor([8.0, 16, 32]), True, "onnx"
    head.end2end, head.max_det = end_to_end, MOST
    prefix = "one2one_" if end_to_end else ""
    randomize(getattr(head, f"{prefix}cv2"), 4)
    means = torch.full((classes, 1, 1), -4 if classes == OPEN_IMAGES else -2.5)
    means[-1] = -2  # one class is common, so that NMS has work to do
    randomize(getattr(head, f"{prefix}cv3"), means, 1.2)
    if not kind.startswith("Detect"):
        randomize(getattr(head, prefix + ("cv4_kpts" if kind == "Pose26" else "cv4")))
    if kind.startswith("Segment"):
        randomize([head.proto])
    return head.eval()


def _with_nms(head: Any, task: str, size: Size) -> Any:
    """What `export(nms=True)` makes of a model that ends in this head."""
    head.xyxy = True

    def model(_image: Any) -> Any:
        return head(features(size))

    vars(model).update(task="segment" if task == "segmentation" else "detect", names=range(head.nc))
    options = {"format": "onnx", "conf": THRESHOLD, "max_det": 2 * MOST}
    wrapped = NMSModel(model, SimpleNamespace(**vars(DEFAULT_CFG) | options))
    return wrapped(torch.zeros(1, 3, *size[::-1]))


def _yolo(kind: str, size: Size, ending: str = "", classes: int = CLASSES) -> Case:
    task = TASKS[kind.removesuffix("26")]
    head = _exported_head(kind, classes, ending == "end to end")
    output = _with_nms(head, task, size) if ending == "with NMS" else head(features(size))
    heads = list(output) if task == "segmentation" else [output]
    (found,) = non_max_suppression(
        heads[0].clone(),
        THRESHOLD,
        DEFAULT_CFG.iou,
        nc=classes,
        max_det=MOST,
        max_time_img=60,
        end2end=bool(ending),
    )
    extra = None
    if task == "pose":
        extra = scale_coords(size[::-1], found[:, 6:].reshape(-1, 17, 3), IMAGE[::-1])
    elif task == "segmentation":  # as their predictor does it, at our size instead of the input's
        boxes = found[:, :4] * (MASK_SIDE / torch.tensor(size * 2))
        extra = process_mask(heads[1][0], found[:, 6:], boxes, (MASK_SIDE,) * 2, upsample=True)
    theirs = rows(scale_boxes(size[::-1], found[:, :4], IMAGE[::-1]), found[:, 4], found[:, 5])
    op = operation(
        "end_to_end_v1" if ending else "yolo_export_v1",
        size,
        task=task,
        num_classes=classes,
        original_image_size=IMAGE,
        resize="letterbox",
        nms_iou_threshold=None if ending else DEFAULT_CFG.iou,
        max_detections=MOST,
    )
    name = f"ultralytics' {kind} {ending}".strip() + f", {size[0]}x{size[1]}, {classes} classes"
    return Case(name, op, heads, theirs, extra, has_nms=not ending)


def _queries(classes: int, mean: float) -> tuple[Any, Any]:
    return 0.05 + 0.9 * torch.rand(1, 300, 4), torch.randn(1, 300, classes) + mean


def _rt_detr(classes: int, mean: float) -> Case:
    boxes, logits = _queries(classes, mean)
    (found,) = RTDetrImageProcessorPil().post_process_object_detection(
        SimpleNamespace(pred_boxes=boxes, logits=logits), THRESHOLD, [IMAGE[::-1]]
    )
    op = operation("rt_detr_v1", (640, 384), num_classes=classes, original_image_size=IMAGE)
    theirs = rows(found["boxes"], found["scores"], found["labels"])
    return Case(f"transformers' RT-DETR, {classes} classes", op, [boxes, logits], theirs)


def _rt_detr_export() -> Case:
    decoder = modules.RTDETRDecoder(nc=CLASSES, ch=(16, 16, 16), ndl=1)
    decoder.export, decoder.format = True, "onnx"
    boxes, logits = _queries(CLASSES, -1.5)
    decoder.decoder.register_forward_hook(lambda *_: (boxes[None], logits[None]))
    output = decoder.eval()(features((640, 384)))
    predictor: Any = SimpleNamespace(
        args=SimpleNamespace(**vars(DEFAULT_CFG) | {"conf": THRESHOLD}),
        batch=[[""]],
        model=SimpleNamespace(names={}),
    )
    image = np.zeros((*IMAGE[::-1], 3), np.uint8)
    (found,) = RTDETRPredictor.postprocess(predictor, output.clone(), None, [image])
    op = operation("rt_detr_export_v1", (640, 384), original_image_size=IMAGE)
    return Case("ultralytics' RTDETRDecoder", op, [output], found.boxes.data)


def cases() -> Iterator[Case]:
    torch.manual_seed(1)  # the same heads, whichever clones were checked before
    yield _yolo("Detect", (640, 384), classes=OPEN_IMAGES)
    yield _yolo("Pose", (640, 384))
    for size in ((640, 640), (640, 384), (320, 800)):
        yield _yolo("Segment", size)
    for kind in ("Detect", "Pose26", "Segment26"):
        yield _yolo(kind, (736, 416), "end to end")
    for kind in TASKS:
        yield _yolo(kind, (480, 640), "with NMS")
    yield _rt_detr(CLASSES, -1.55)
    yield _rt_detr(OPEN_IMAGES, -2)  # so many pass that only the best 300 are kept
    yield _rt_detr_export()
