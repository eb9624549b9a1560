"""Runs every case through the NumPy model that the firmware is tested against, and a daemon."""

import os
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

import evrun
from reference.box_decode import box_decode
from tests.parity.boxes import anchored, checkouts, exports, yolo
from tests.parity.boxes.cases import Array, Case, compare

# Ultralytics moves each class's boxes apart before its NMS. In float32 that rounds them, which
# decides a pair whose IoU is within about 1e-4 of the threshold.
LEAST_SHARE_WITH_NMS = 0.999


def shifted(op: evrun.ops.BoxDecode, head: Array) -> Array:
    """The first head, moved along by a cell. In an export, only the boxes move."""
    if op.profile == "yolo_export_v1":
        return np.hstack([np.roll(head[:, :4], 1, axis=2), head[:, 4:]])
    if op.profile in ("yolov5_export_v1", "end_to_end_v1", "rt_detr_export_v1"):
        return np.dstack([np.roll(head[..., :4], 1, axis=1), head[..., 4:]])
    return np.roll(head, 1, axis=1)


async def agrees(client: evrun.Client, case: Case) -> bool:
    op, heads = case.op, [np.ascontiguousarray(head) for head in case.heads]
    modelled, result = box_decode(op, heads), await client.run(op, *heads)
    found = compare(case, modelled)
    # These must disagree, or the comparison could not tell anything apart.
    wrong = [box_decode(op, [shifted(op, heads[0]), *heads[1:]])]
    if case.has_nms:
        wrong.append(box_decode(replace(op, nms_iou_threshold=0), heads))
    least = LEAST_SHARE_WITH_NMS if case.has_nms else 1
    passed = (
        all(np.array_equal(*pair) for pair in zip(result, modelled, strict=True))
        and found.detections >= 200
        and found.share >= least
        and found.extra_error < 0.001
        and all(compare(case, outputs).share < least for outputs in wrong)
    )
    what = f"{op.ssd_recipe or op.profile}, {op.task}, NMS {'on' if case.has_nms else 'off'}"
    print(f"{what}, against {case.name}: {found}{'' if passed else '. FAILED'}")
    return passed


async def main() -> bool:
    torch.manual_seed(0)
    cases = chain(
        yolo.cases(),
        anchored.cases(),
        checkouts.cases(os.environ.get("CHECKOUTS")),
        exports.cases(),
    )
    async with evrun.local() as client:
        with torch.no_grad():
            verdicts = [await agrees(client, case) for case in cases]
    return all(verdicts)
