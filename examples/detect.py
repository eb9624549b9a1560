"""Finds objects in a photo, a video or a camera: python examples/detect.py [SOURCE [FOLDER]]

Preproc feeds DETR, BoxDecode turns its heads into boxes, and an ROI list crops them. FOLDER gets
boxes.png and crops.png, of the latest picture in which anything was found.

It needs `pip install torch transformers timm`, and downloads the model from Hugging Face.
"""

import asyncio
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import evrun
from evrun import media, ops

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources

MODEL = "facebook/detr-resnet-50"
THRESHOLD = 0.9
CROP = media.ModelInput((224, 224), interpolation="bilinear_antialias", dtype="uint8")


class Network(Protocol):
    labels: Mapping[int, str]

    def heads(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Boxes [1, queries, 4] and logits [1, queries, labels + 1]."""


class Detr:
    def __init__(self) -> None:
        from transformers import DetrForObjectDetection

        self._network = DetrForObjectDetection.from_pretrained(MODEL).eval()
        self.labels = self._network.config.id2label

    def heads(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        import torch

        with torch.inference_mode():
            output = self._network(torch.from_numpy(values)[None])
        return [output.pred_boxes.numpy(), output.logits.numpy()]


def input_for(size: tuple[int, int]) -> media.ModelInput:
    """DETR takes any size. It was trained on a short side of up to 800, and a long one of 1333."""
    fitted = media.letterbox(size, (1333, 800) if size[0] > size[1] else (800, 1333))
    return media.ModelInput.imagenet(
        (fitted.width, fitted.height), resize="stretch", crop_fraction=1
    )


async def decode(
    client: evrun.Client,
    heads: list[NDArray[Any]],
    geometry: media.Geometry,
    threshold: float = THRESHOLD,
) -> list[NDArray[Any]]:
    """Boxes as x, y, width and height in the picture, their scores and their classes."""
    op = ops.BoxDecode(
        profile="detr_v1",
        num_classes=heads[1].shape[-1] - 1,
        model_input_size=geometry.canvas_size,
        original_image_size=geometry.source_size,
        destination=geometry.destination,
        source_roi=geometry.source_roi,
        detection_threshold=threshold,
    )
    *found, count = map(np.asarray, await client.run(op, *heads))
    return [column[: count[0]] for column in found]


def draw(pixels: NDArray[Any], boxes: NDArray[Any], captions: list[str]) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, size = ImageDraw.Draw(image), max(12, image.width // 50)
    for x, y, width, height in boxes:
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline="cyan", width=size // 6)
    for (x, y, _, _), caption in zip(boxes, captions, strict=True):
        at = (x + size // 2, y + size // 4)
        pen.text(at, caption, "cyan", font_size=size, stroke_width=2, stroke_fill="black")
    return image


@dataclass
class Detector:
    network: Network
    folder: Path

    async def describe(self, client: evrun.Client, picture: sources.Picture) -> str:
        size = sources.size_of(picture)
        ready = await input_for(size).preprocess(client, picture)
        heads = await asyncio.to_thread(self.network.heads, ready.array)
        boxes, scores, classes = await decode(client, heads, ready.geometry)
        if not len(boxes):
            return "nothing"
        captions = [
            f"{self.network.labels[label]} {score:.0%}"
            for label, score in zip(classes, scores, strict=True)
        ]
        crops = await CROP.preprocess(client, picture, rois=boxes)
        whole = await media.ModelInput(size, dtype="uint8").preprocess(client, picture)  # as RGB
        await asyncio.to_thread(self._save, draw(whole.array, boxes, captions), crops.array)
        return ", ".join(captions)

    def _save(self, drawn: Image.Image, crops: NDArray[Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        drawn.save(self.folder / "boxes.png")
        Image.fromarray(np.hstack(list(crops))).save(self.folder / "crops.png")


async def main(source: str = str(sources.PHOTO), folder: str = "build/detect") -> None:
    opened = sources.photo_or_stream(source)
    await sources.describe_each(opened, Detector(Detr(), Path(folder)).describe)


if __name__ == "__main__":
    sources.run(main(*sys.argv[1:3]))
