"""Runs every case through the NumPy model that the firmware is tested against, and a daemon."""

import os
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

import evrun
from parity.boxes import anchored, checkouts, yolo
from parity.boxes.cases import Case, compare
from tests.models.box_decode import box_decode


async def agrees(client: evrun.Client, case: Case) -> bool:
    op, heads = case.op, [np.ascontiguousarray(head) for head in case.heads]
    modelled, result = box_decode(op, heads), await client.run(op, *heads)
    found = compare(case, modelled)
    # These must disagree, or the comparison could not tell anything apart.
    wrong = [box_decode(op, [np.roll(heads[0], 1, axis=1), *heads[1:]])]
    if op.nms_iou_threshold:
        wrong.append(box_decode(replace(op, nms_iou_threshold=0), heads))
    passed = (
        all(np.array_equal(*pair) for pair in zip(result, modelled, strict=True))
        and found.detections >= 200
        and found.share >= case.least_share
        and found.extra_error < 0.001
        and all(compare(case, outputs).share < case.least_share for outputs in wrong)
    )
    what = f"{op.ssd_recipe or op.profile}, {op.task}, NMS {op.nms_iou_threshold or 'off'}"
    print(f"{what}, against {case.name}: {found}{'' if passed else '. FAILED'}")
    return passed


async def main() -> bool:
    torch.manual_seed(0)
    cases = chain(yolo.cases(), anchored.cases(), checkouts.cases(os.environ.get("CHECKOUTS")))
    async with evrun.local() as client:
        with torch.no_grad():
            verdicts = [await agrees(client, case) for case in cases]
    return all(verdicts)
