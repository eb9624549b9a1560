"""Gives DETR's heads to a daemon's BoxDecode and to DETR's own post-processing, and compares."""

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import DetrForObjectDetection, DetrImageProcessorPil

import evrun
from evrun import media, ops
from tests.parity.boxes import cases
from tests.parity.photographs import photographs

MODEL = "facebook/detr-resnet-50"
CONFIDENT = 0.9


async def main() -> bool:
    network = DetrForObjectDetection.from_pretrained(MODEL).eval()
    processor = DetrImageProcessorPil.from_pretrained(MODEL)
    config = hf_hub_download(MODEL, "preprocessor_config.json")
    compared, confident, corner_error, score_error, same = 0, 0, 0.0, 0.0, True
    async with evrun.local() as client:
        for photo in photographs()[:8]:
            size = photo.theirs.size
            model = media.ModelInput.from_config(config, source_size=size)
            ready = await model.preprocess(client, photo.ours)
            with torch.inference_mode():
                output = network(torch.from_numpy(ready.array)[None])
            op = ops.BoxDecode(
                profile="detr_v1",
                num_classes=network.config.num_labels,
                model_input_size=model.size,
                original_image_size=size,
                resize="stretch",
                detection_threshold=0,
            )
            results = await client.run(op, output.pred_boxes.numpy(), output.logits.numpy())
            *columns, count = map(np.asarray, results)
            boxes, scores, classes = (column[: count[0]] for column in columns)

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
            confident += int((scores >= CONFIDENT).sum())
    print(
        f"{compared} boxes, {confident} of them confident: corners differ by at most "
        f"{corner_error:.2f} pixels, and scores by {score_error:.1g}; "
        f"the classes and their order {'agree' if same else 'DIFFER'}"
    )
    return same and confident > 0 and corner_error < 1 and score_error < 1e-6
