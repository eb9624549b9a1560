"""Gives DETR's heads to a daemon's BoxDecode and to DETR's own post-processing, and compares."""

from types import SimpleNamespace

import numpy as np
import torch
from transformers import DetrImageProcessorPil

import evrun
from examples import detect
from tests.parity.boxes import cases
from tests.parity.resnet import photographs


async def main() -> bool:
    network, processor = detect.Detr(), DetrImageProcessorPil.from_pretrained(detect.MODEL)
    compared, confident, corner_error, score_error, same = 0, 0, 0.0, 0.0, True
    async with evrun.local() as client:
        for photo in photographs()[:8]:
            size = photo.theirs.size
            ready = await detect.input_for(size).preprocess(client, photo.ours)
            heads = network.heads(ready.array)
            boxes, scores, classes = await detect.decode(client, heads, ready.geometry, 0)

            output = SimpleNamespace(
                pred_boxes=torch.tensor(heads[0]), logits=torch.tensor(heads[1])
            )
            (found,) = processor.post_process_object_detection(output, 0, [size[::-1]])
            theirs = cases.rows(found["boxes"], found["scores"], found["labels"]).numpy()
            theirs = theirs[np.argsort(-theirs[:, 4], kind="stable")]
            if not np.array_equal(classes, theirs[:, 5]):
                same = False
                continue
            corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
            corner_error = max(corner_error, abs(corners - theirs[:, :4].clip(0, size * 2)).max())
            score_error = max(score_error, abs(scores - theirs[:, 4]).max())
            compared += len(boxes)
            confident += int((scores >= detect.THRESHOLD).sum())
    print(
        f"{compared} boxes, {confident} of them confident: corners differ by at most "
        f"{corner_error:.2f} pixels, and scores by {score_error:.1g}; "
        f"the classes and their order {'agree' if same else 'DIFFER'}"
    )
    return same and confident > 0 and corner_error < 1 and score_error < 1e-6
