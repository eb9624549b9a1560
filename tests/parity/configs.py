"""Compares ModelInput.from_config with the preprocessing of transformers and of timm."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import timm
from huggingface_hub import hf_hub_download
from transformers import AutoImageProcessor
from transformers.image_transforms import get_size_with_aspect_ratio

import evrun
from evrun import media
from evrun.media.preprocessing.configs import (
    MODEL_FILE,
    PROCESSOR_FILE,
    PROCESSOR_OF_MODEL,
    PROCESSORS,
)
from evrun.media.preprocessing.side_limits import SideLimits, size_within
from tests.parity.photographs import Case, photographs, resized

MODELS = (
    *("microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"),
    *("facebook/detr-resnet-50", "timm/resnet18.a1_in1k"),
)
# Odd and even margins, sides at and beside the models' own, slivers, and one beyond Preproc's.
SIZES = (
    *((224, 224), (256, 256), (257, 256), (256, 259), (235, 238), (223, 225), (333, 500), (31, 17)),
    *((1333, 800), (800, 1334), (1334, 800), (1920, 1080), (1080, 1920), (1001, 333), (97, 1203)),
    *((2000, 750), (640, 427), (4032, 3024)),
)
MOST_ERROR = 0.001  # in levels of 255: what float32 leaves of the same bytes

Transform = Callable[[Any], Any]


def theirs_for(folder: Path) -> Transform:
    if (folder / PROCESSOR_FILE).exists():
        processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
        return lambda picture: processor(picture)["pixel_values"][0]
    config = json.loads((folder / MODEL_FILE).read_text())["pretrained_cfg"]
    transform: Transform = timm.data.create_transform(**timm.data.resolve_data_config(config))
    return transform


async def worst_error(client: evrun.Client, folder: Path, cases: Sequence[Case]) -> float:
    transform, worst = theirs_for(folder), 0.0
    for case in cases:
        model = media.ModelInput.from_config(folder, source_size=case.theirs.size)
        ours = (await model.preprocess(client, case.ours)).array
        if ours.shape != (theirs := np.asarray(transform(case.theirs))).shape:
            return np.inf
        worst = max(worst, (abs(ours - theirs).T * model.std).max() * 255)
    return worst


def written_configs() -> Iterator[dict[str, dict[str, Any]]]:
    """Files that leave every default to the library, and then the other forms that keys take."""
    for model_type in PROCESSOR_OF_MODEL:
        processor = {"feature_extractor_type": None, "do_resize": True}
        yield {PROCESSOR_FILE: processor, MODEL_FILE: {"model_type": model_type}}
    changes: list[dict[str, Any]] = [
        *({}, {"do_normalize": False, "do_rescale": False}, {"rescale_factor": 1 / 127.5}),
        *({"size": 288}, {"resample": 2, "image_mean": 0.25}),
    ]
    for name, change in itertools.product(PROCESSORS, changes):
        if "size" not in change or name not in ("RTDetr", "Siglip"):  # they need both sides
            yield {PROCESSOR_FILE: {"image_processor_type": f"{name}ImageProcessor", **change}}
    levels = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "interpolation": "bilinear"}
    for shape, share, mode in ([3, 160, 160], 0.875, "center"), ([3, 96, 128], 1.0, "squash"):
        timms = {"input_size": shape, "crop_pct": share, "crop_mode": mode, **levels}
        yield {MODEL_FILE: {"pretrained_cfg": timms}}


def write(files: dict[str, dict[str, Any]], folder: Path) -> Path:
    for name, table in files.items():
        (folder / name).write_text(json.dumps(table))
    return folder


def wrong_sizes() -> tuple[int, int]:
    """How many sizes DETR's rule was tried on, and how many came out otherwise."""
    sizes = list(itertools.product(range(20, 4100, 13), range(20, 4100, 7)))
    limits = SideLimits(800, 1333)
    return len(sizes), sum(
        size_within(limits, size, Fraction(1))
        != get_size_with_aspect_ratio(size[::-1], 800, 1333)[::-1]
        for size in sizes
    )


async def main() -> bool:
    photos = photographs()
    cases = photos + [resized(photo, size) for photo, size in zip(itertools.cycle(photos), SIZES)]
    errors = []
    async with evrun.local() as client:
        for name in MODELS:
            folder = Path(hf_hub_download(name, MODEL_FILE)).parent
            if not name.startswith("timm/"):
                hf_hub_download(name, PROCESSOR_FILE)
            errors.append(await worst_error(client, folder, cases))
            print(f"{name}: {len(cases)} photographs differ by at most {errors[-1]:.1g} levels")
        for files in (written := list(written_configs())):
            with tempfile.TemporaryDirectory() as scratch:
                errors.append(await worst_error(client, write(files, Path(scratch)), photos[2:3]))
            if errors[-1] >= MOST_ERROR:
                print(f"{files} DIFFERS by {errors[-1]:.2g} levels")
    print(f"{len(written)} other configurations: at most {max(errors[len(MODELS) :]):.1g} levels")
    tried, wrong = wrong_sizes()
    print(f"DETR's input has another size for {wrong} of {tried} sizes of image")
    return max(errors) < MOST_ERROR and not wrong
