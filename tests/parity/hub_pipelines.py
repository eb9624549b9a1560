"""Exports real models as a user would, and compares a pipeline with transformers and timm."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from timm.data import ImageNetInfo

import evrun
from evrun import stages
from tests.parity.agreement import Boxes, Classes
from tests.parity.boxes.cases import rows
from tests.parity.photographs import photographs
from tests.parity.random_exports import LABELS, SIZE, liven

EXPORT = Path(__file__).parents[2] / "examples" / "export_model.py"
MODELS = {
    "detr": "facebook/detr-resnet-50",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "microsoft/resnet-50",
    "dino": "facebook/dinov2-small",
}
THRESHOLD = 0.3


class Transformers:
    def __init__(self, kind: Any, hub_id: str) -> None:
        self.network = kind.from_pretrained(hub_id).eval()
        self.processor = transformers.AutoImageProcessor.from_pretrained(hub_id, backend="pil")
        self.labels = self.network.config.id2label

    def __call__(self, picture: Any) -> Any:
        return self.network(**self.processor(picture, return_tensors="pt"))

    def detect(self, picture: Any) -> Any:
        (found,) = self.processor.post_process_object_detection(
            self(picture), THRESHOLD, [picture.size[::-1]]
        )
        return rows(found["boxes"], found["scores"], found["labels"]).numpy()


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as untrained:
        save_untrained_rt_detr(untrained)
        pairs = [f"{name}={place}" for name, place in {**MODELS, "rt-detr": untrained}.items()]
        subprocess.run([sys.executable, EXPORT, folder, *pairs], check=True)
        with evrun.sync.local(models=folder) as client, torch.inference_mode():
            verdicts = [detects_and_classifies(client), classifies_and_embeds(client)]
            return all([*verdicts, detects_with_sigmoids(client, untrained)])


def save_untrained_rt_detr(folder: str) -> None:
    torch.manual_seed(0)
    config = transformers.RTDetrConfig(
        backbone_config=transformers.RTDetrResNetConfig(depths=[1] * 4, out_indices=[2, 3, 4]),
        freeze_backbone_batch_norms=False,
        decoder_layers=2,
        num_queries=50,
        id2label=dict(enumerate(LABELS)),
    )
    network = transformers.RTDetrForObjectDetection(config)
    liven(network, SIZE, [(layer, -3, 1.5) for layer in network.model.decoder.class_embed])
    network.save_pretrained(folder)
    size = {"width": SIZE[0], "height": SIZE[1]}
    transformers.RTDetrImageProcessorPil(size=size).save_pretrained(folder)


def detects_with_sigmoids(client: evrun.sync.Client, folder: str) -> bool:
    model, boxes = Transformers(transformers.AutoModelForObjectDetection, folder), Boxes()
    pipeline = evrun.Pipeline(objects=stages.Detect("rt-detr", threshold=THRESHOLD))
    for pixels, picture in photographs():
        seen = client.apply(pipeline, pixels)
        boxes.pair(seen["objects"], model.detect(picture), model.labels, picture.size)
    print(f"rt-detr, with random weights: {boxes}")
    return bool(boxes)


def detects_and_classifies(client: evrun.sync.Client) -> bool:
    detr = Transformers(transformers.AutoModelForObjectDetection, MODELS["detr"])
    resnet = timm.create_model(f"hf-hub:{MODELS['resnet18']}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    names = ImageNetInfo().label_descriptions()
    pipeline = evrun.Pipeline(
        objects=stages.Detect("detr", threshold=THRESHOLD),
        kinds=stages.Classify("resnet18", of="objects", top=3),
        scene=stages.Classify("resnet18", top=3),
    )

    def chances(picture: Any) -> Any:
        return resnet(transform(picture)[None]).softmax(1)[0].numpy()

    boxes, crops, scenes = Boxes(), Classes(), Classes()
    for pixels, picture in photographs():
        seen = client.apply(pipeline, pixels)
        boxes.pair(seen["objects"], detr.detect(picture), detr.labels, picture.size)
        scenes.add(seen["scene"], 0, chances(picture), names)
        for row, box in enumerate(seen["objects"].xyxy.tolist()):
            crops.add(seen["kinds"], row, chances(picture.crop(box)), names)
    print(f"detr: {boxes}\nresnet18 on photographs: {scenes}\nresnet18 on detr's boxes: {crops}")
    return all((boxes, crops, scenes))


def classifies_and_embeds(client: evrun.sync.Client) -> bool:
    resnet = Transformers(transformers.AutoModelForImageClassification, MODELS["resnet50"])
    dino = Transformers(transformers.AutoModel, MODELS["dino"])
    pipeline = evrun.Pipeline(scene=stages.Classify("resnet50", top=3), code=stages.Model("dino"))
    scenes, error = Classes(), 0.0
    for pixels, picture in photographs():
        seen = client.apply(pipeline, pixels)
        scenes.add(seen["scene"], 0, resnet(picture).logits.softmax(1)[0].numpy(), resnet.labels)
        ours = np.asarray(seen["code"]["pooler_output"])
        error = max(error, abs(ours - dino(picture).pooler_output.numpy()).max())
    print(f"resnet50: {scenes}\ndino: embeddings differ by at most {error:.1g}")
    return bool(scenes and error < 1e-3)
