"""Feeds ResNet-50 from evrun and from its own preprocessing, and compares."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

import evrun
from evrun import media
from tests.parity.photographs import PHOTO, Case, photographs

MODEL = "microsoft/resnet-50"
CLIP = PHOTO.with_suffix(".mp4")


class Classifier:
    def __init__(self) -> None:
        self.processor = ConvNextImageProcessorPil.from_pretrained(MODEL)
        self.network = AutoModelForImageClassification.from_pretrained(MODEL).eval()
        self.input = media.ModelInput.from_config(
            hf_hub_download(MODEL, "preprocessor_config.json")
        )

    def logits(self, values: NDArray[Any]) -> Any:
        with torch.inference_mode():
            return self.network(torch.from_numpy(values)[None]).logits[0]


class Agreement(NamedTuple):
    cases: int
    same_top_1: int
    input_error: float  # the largest, in levels of 255
    mean_input_error: float
    logit_error: float

    def __str__(self) -> str:
        return (
            f"top-1 agrees on {self.same_top_1} of {self.cases}; inputs differ by at most "
            f"{self.input_error:.2g} levels (mean {self.mean_input_error:.2g}), and logits by at "
            f"most {self.logit_error:.2g}"
        )


async def compare(
    client: evrun.Client, classifier: Classifier, model: media.ModelInput, cases: Iterable[Case]
) -> Agreement:
    levels = 255 * np.array(classifier.processor.image_std)[:, None, None]
    same, input_errors, logit_errors = [], [], []
    for case in cases:
        ours = (await model.preprocess(client, case.ours)).array
        theirs: NDArray[Any] = classifier.processor(case.theirs)["pixel_values"][0]
        our_logits, their_logits = classifier.logits(ours), classifier.logits(theirs)
        same.append(bool(our_logits.argmax() == their_logits.argmax()))
        input_errors.append(np.abs(ours - theirs) * levels)
        logit_errors.append(float((our_logits - their_logits).abs().max()))
    errors = np.stack(input_errors)
    return Agreement(len(same), sum(same), errors.max(), errors.mean(), max(logit_errors))


async def video_frames() -> list[Case]:
    """They get each frame as RGB from FFmpeg, and we get its YUV planes."""
    exactly = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    with av.open(CLIP) as container:
        pictures = [
            Image.fromarray(frame.to_ndarray(format="rgb24", interpolation=exactly))
            for frame in container.decode(video=0)
        ]
    async with media.open_camera(CLIP) as camera:
        return [Case(*pair) for pair in zip([f async for f in camera], pictures, strict=True)]


async def main() -> bool:
    classifier = Classifier()
    model, plain = classifier.input, media.ModelInput.imagenet(interpolation="bilinear")
    async with evrun.local() as client:
        photos = await compare(client, classifier, model, photographs())
        video = await compare(client, classifier, model, await video_frames())
        unlike = await compare(client, classifier, plain, photographs())
    print(f"Photographs, {model.interpolation}: {photos}")
    print(f"Video frames, {model.interpolation}: {video}")
    print(f"Photographs, plain bilinear, for contrast: {unlike}")
    return (
        photos.same_top_1 == photos.cases
        and photos.input_error < 0.001
        and photos.logit_error < 0.001
        and video.mean_input_error < 1
        and unlike.logit_error > 0.001  # or the comparison could not tell anything apart
    )
