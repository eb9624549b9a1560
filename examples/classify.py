"""Classifies a photo, a video or a camera with ResNet-50: python examples/classify.py [SOURCE]

It needs `pip install torch transformers`, and downloads the model from Hugging Face.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image

import evrun
from evrun import media

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources

MODEL = "microsoft/resnet-50"

_INTERPOLATIONS = {
    Image.Resampling.BILINEAR: "bilinear_antialias",
    Image.Resampling.BICUBIC: "bicubic_antialias",
}


def input_of(processor: Any) -> media.ModelInput:
    """Everything comes from the model's own configuration."""
    side = processor.size["shortest_edge"]
    return media.ModelInput.imagenet(
        (side, side),
        crop_fraction=processor.crop_pct,
        crop_origin="floor",
        interpolation=_INTERPOLATIONS[processor.resample],
        mean=processor.image_mean,
        std=processor.image_std,
    )


class Classifier:
    def __init__(self) -> None:
        from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

        self.processor = ConvNextImageProcessorPil.from_pretrained(MODEL)
        self.network = AutoModelForImageClassification.from_pretrained(MODEL).eval()
        self.input = input_of(self.processor)

    def logits(self, values: NDArray[Any]) -> Any:
        import torch

        with torch.inference_mode():
            return self.network(torch.from_numpy(values)[None]).logits[0]

    async def describe(self, client: evrun.Client, image: sources.Picture) -> str:
        ready = await self.input.preprocess(client, image)
        logits = await asyncio.to_thread(self.logits, ready.array)  # cameras keep being served
        chance, label = logits.softmax(0).max(0)
        return f"{self.network.config.id2label[int(label)]} ({float(chance):.0%})"


async def main(source: str = str(sources.PHOTO)) -> None:
    await sources.describe_each(sources.photo_or_stream(source), Classifier().describe)


if __name__ == "__main__":
    sources.run(main(*sys.argv[1:2]))
