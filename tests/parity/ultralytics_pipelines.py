"""Compares a pipeline with Ultralytics' own predictions, on exports with random weights.

OpenCV's resize and Preproc's can differ by a level, which an untrained network magnifies. So a
detector's input is compared first, and Ultralytics then goes on from evrun's.
"""

import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ultralytics import YOLO

import evrun
from evrun import stages
from tests.parity.agreement import Boxes, Classes
from tests.parity.photographs import photographs
from tests.parity.random_exports import EXPORTS, LABELS, export

THRESHOLD = 0.3
MOST_POINT_ERROR = 0.01
LEAST_INNER_OVERLAP = 0.999
PROTOTYPE_CELL = 4  # pixels of the model's input


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        files = [export(name, Path(folder)) for name in EXPORTS]
        with evrun.sync.local(models=folder) as client:
            verdicts = [
                (classifies if "classify" in file.name else detects)(client, file) for file in files
            ]
    return all(verdicts)


def classifies(client: evrun.sync.Client, file: Path) -> bool:
    model, classes = YOLO(file), Classes()
    for pixels, picture in photographs():
        seen = client.apply(evrun.Pipeline(kind=stages.Classify(file.stem, top=3)), pixels)
        classes.add(seen["kind"], 0, model(picture)[0].probs.data.numpy(), LABELS)
    print(f"{file.stem}: {classes}")
    return bool(classes)


def detects(client: evrun.sync.Client, file: Path) -> bool:
    model, recipe = YOLO(file), client.model(file.stem).recipe
    assert recipe
    pipeline = evrun.Pipeline(objects=stages.Detect(file.stem, THRESHOLD), input=recipe.input)
    size = EXPORTS[file.stem].size[::-1]  # without it, a dynamic export is run at 640
    options = {"conf": THRESHOLD, "imgsz": size, "rect": False, "retina_masks": True}
    options["max_det"] = 100 if recipe.task == "segment" else 300
    model(photographs()[0].theirs, **options)  # which makes its predictor
    own_input = model.predictor.preprocess
    boxes, levels, point_error, areas = Boxes(), 0.0, 0.0, np.zeros((2, 2))
    for pixels, picture in photographs():
        seen = client.apply(pipeline, pixels)
        ours, given = seen["objects"], torch.tensor(seen["input"].array[None])
        their_input = own_input([np.asarray(picture)[..., ::-1].copy()])
        levels = max(levels, float(abs(their_input - given).max()) * 255)
        model.predictor.preprocess = lambda _, given=given: given
        theirs: Any = model(picture, **options)[0]
        for our, their in boxes.pair(ours, theirs.boxes.data.numpy(), theirs.names, picture.size):
            if theirs.keypoints is not None:
                points = theirs.keypoints.data[their].numpy()
                point_error = max(point_error, abs(ours.keypoints[our] - points).max())
            if theirs.masks is not None:
                cell = PROTOTYPE_CELL * max(np.divide(picture.size[::-1], size))
                areas += mask_areas(ours.masks[our], theirs.masks.data[their].numpy(), cell)
    overlap, inner = areas[:, 0] / areas[:, 1] if recipe.task == "segment" else (1, 1)
    extra = {
        "pose": f"; keypoints by {point_error:.1g}",
        "segment": f"; masks overlap by {overlap:.3f}, and by {inner:.4f} away from their edges",
    }
    print(f"{file.stem}: inputs within {levels:.2f} levels; {boxes}{extra.get(recipe.task, '')}")
    return all((boxes, levels <= 1, point_error < MOST_POINT_ERROR, inner > LEAST_INNER_OVERLAP))


def mask_areas(ours: Any, theirs: Any, cell: float) -> list[list[int]]:
    """The intersection and the union; and the same without a cell on each side of their edges.

    evrun's edges are coarser, and an untrained network's masks are mostly edges.
    """
    square = np.ones((2 * round(cell) + 1,) * 2, np.uint8)
    is_inner = cv2.morphologyEx(theirs, cv2.MORPH_GRADIENT, square) == 0
    both = ours & (theirs > 0), ours | (theirs > 0)
    return [[int((area & where).sum()) for area in both] for where in (True, is_inner)]
