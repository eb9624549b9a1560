"""Cases from `torchvision` and `effdet`."""

from collections.abc import Iterator
from unittest import mock

import effdet
import torch
from torchvision.models import detection
from torchvision.ops import batched_nms

from tests.parity.boxes.cases import (
    CLASSES,
    THRESHOLD,
    Case,
    by_level,
    hwc,
    one_class_each,
    operation,
    randomize,
    rows,
)


def _ssdlite() -> Case:
    network = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None,
        num_classes=CLASSES,
        score_thresh=THRESHOLD,
        detections_per_img=10_000,
    ).eval()
    boxes = randomize(network.head.regression_head.module_list)
    scores = randomize(network.head.classification_head.module_list, std=3)
    found = network([torch.zeros(3, 1080, 1920)])[0]
    op = operation(
        "ssd_v1",
        (320, 320),
        ssd_recipe="torchvision_lite320",
        original_image_size=(1920, 1080),
        nms_iou_threshold=network.nms_thresh,
    )
    theirs = rows(found["boxes"], found["scores"], found["labels"])
    return Case("torchvision's SSDlite", op, by_level(boxes, scores), theirs, has_nms=True)


def _proposals() -> Case:
    size = (800, 608)  # which the coarsest grid does not divide
    network = detection.fasterrcnn_resnet50_fpn(weights_backbone=None).eval().rpn
    boxes = randomize([network.head.bbox_pred], std=0.5)
    scores = randomize([network.head.cls_logits])
    grids = {s: torch.zeros(1, 256, -(-size[1] // s), -(-size[0] // s)) for s in (4, 8, 16, 32, 64)}
    images = detection.image_list.ImageList(torch.zeros(1, 3, *size[::-1]), [size[::-1]])
    # `forward` drops the scores and the levels, which only its NMS sees.
    with mock.patch("torchvision.ops.boxes.batched_nms", wraps=batched_nms) as nms:
        (corners,), _ = network(images, grids)
    _, chances, levels, _ = nms.call_args.args
    kept = batched_nms(*nms.call_args.args)[: len(corners)]
    op = operation(
        "rcnn_proposals_v1",
        size,
        num_classes=1,
        original_image_size=size,
        detection_threshold=0,
        max_detections=1000,
        nms_iou_threshold=network.nms_thresh,
    )
    theirs = rows(corners, chances[kept], levels[kept])
    return Case("torchvision's Faster R-CNN", op, by_level(boxes, scores), theirs, has_nms=True)


def _efficientdet() -> Case:
    size, config = (512, 384), effdet.get_efficientdet_config("tf_efficientdet_d0")
    config.image_size = size[::-1]
    grids = [(size[1] >> level, size[0] >> level) for level in range(3, 8)]
    boxes = [torch.randn(1, 36, *grid) * 0.2 for grid in grids]
    scores = [one_class_each(9, *grid) for grid in grids]
    logits, deltas, indices, classes = effdet.bench._post_process(scores, boxes, 5, CLASSES)
    anchors = effdet.anchors.Anchors.from_config(config).boxes
    scale, image = torch.tensor(3.0), 3 * torch.tensor(size)
    found = effdet.anchors.generate_detections(
        logits[0], deltas[0], anchors, indices[0], classes[0], scale, image, 5000
    )
    found = found[found[:, 4] >= THRESHOLD]
    theirs = rows(found[:, :4], found[:, 4], found[:, 5] - 1)  # they count from 1
    heads = [hwc(head) for head in by_level(boxes, scores)]
    op = operation("efficientdet_v1", size, nms_iou_threshold=0.5)  # fixed in their code
    return Case("effdet", op, heads, theirs, has_nms=True)


def _suppression() -> Case:
    origins = 250 * torch.rand(3000, 2) - 15
    corners = torch.cat([origins, origins + 20 + 80 * torch.rand(3000, 2)], 1)
    chances = torch.rand(3000, CLASSES)
    scores, classes = chances.max(1)
    kept = batched_nms(corners, scores, classes, 0.4567)
    op = operation("decoded_v1", (256, 256), nms_iou_threshold=0.4567)
    theirs = rows(3 * corners, scores, classes)[kept]
    return Case(
        "torchvision's batched_nms", op, [corners[None], chances[None]], theirs, has_nms=True
    )


def cases() -> Iterator[Case]:
    yield _suppression()
    yield _ssdlite()
    yield _proposals()
    yield _efficientdet()
