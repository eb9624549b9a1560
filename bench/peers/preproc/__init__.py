"""Preproc against every library that can resize as the job asks, with each way to normalise."""

from functools import partial
from typing import Any

import cv2
import numpy as np

from bench.jobs import LETTERBOX, HostJob
from bench.peers import Comparison, Recipe, Recipes
from bench.peers.preproc import fused, letterbox, pillow, resizers
from bench.peers.preproc.stores import Store, stores
from evkernels.catalogue import Case

_LEVEL = 0.0175  # one level of a pixel, once it is normalised as for ImageNet


def comparisons(case: Case) -> list[Comparison]:
    op: Any = case.jobs[0].op
    dtype = case.jobs[0].outputs[0].dtype
    if case.title.endswith("tiles"):
        return [Comparison(_our_contiguous_output, required=0.8, goal=1)]
    if op.interpolation.endswith("antialias"):
        if dtype == "uint8":
            return [Comparison(_antialiased, 1, 2.5, tolerance=0.2, tolerances={"Pillow": 0})]
        # We convert colour after resizing. Some peers crop only at whole pixels.
        exact = {"Pillow": 0.02 if op.input_format == "nv12" else 1e-4}
        return [Comparison(_antialiased, 3, 8, tolerance=2 * _LEVEL, tolerances=exact)]
    if op.input_format == "nv12":
        return _letterboxes(case)
    level = _LEVEL * (op.quantization.multiplier if op.quantization else 1)
    # For "nearest" they pick other pixels, and edgefirst-hal always antialiases.
    tolerance = 0.2 if op.interpolation == "nearest" else 1 if op.source_rois else 0.03
    row = partial(Comparison, _crops, tolerance=tolerance, tolerances={"edgefirst": 5 * level})
    if op.input_format == "bgr" and op.interpolation == "bilinear":
        return [row(required=2, goal=4, on_every_tier=2)]
    return [row(required=1, goal=2)]


def _letterboxes(case: Case) -> list[Comparison]:
    row = partial(Comparison, tolerance=2, tolerances={"edgefirst": 3})
    planes = partial(row, letterbox.planes_first, suffix=", planes first")
    colour = row(letterbox.colour_first, required=3, goal=8, suffix=", colour first")
    if "416x416" in case.title:
        return [planes(required=1.3, goal=3, on_every_tier=1.3), colour]
    required, goal = (2.5, 5) if case.name == LETTERBOX else (1.2, 3)
    return [planes(required=required, goal=goal), colour]


def _our_contiguous_output(_: HostJob) -> dict[str, HostJob]:
    return {"our contiguous output": HostJob.named(LETTERBOX)}


def _stored(job: HostJob, found: resizers.Resizers) -> dict[str, Recipe]:
    """Each library's resize, followed by each way to store its result."""

    def recipe(steps: list[tuple[resizers.Resize, Store]]) -> Recipe:
        return lambda: [store(resize()) for resize, store in steps]

    slots = [stores(job) for _ in job.op.source_rois or [None]]
    return {
        library + way: recipe([(one, slot[way]) for one, slot in zip(resizes, slots, strict=True)])
        for library, resizes in found.items()
        for way in slots[0]
    }


def _crops(job: HostJob) -> Recipes:
    """Resizes an image or its ROIs, and stores them as normalised RGB."""
    (image,), rois, (_, _, width, height) = job.arrays, job.op.source_rois, job.op.destination
    boxes = [(r.x, r.y, r.width, r.height) for r in rois] if rois else [resizers.whole(image)]
    recipes = _stored(job, resizers.resizers(image, boxes, (width, height), job.op.interpolation))
    if job.op.interpolation == "bilinear":
        recipes |= fused.recipes(job, image, boxes, (width, height))
    return recipes


def _antialiased(job: HostJob) -> Recipes:
    """Each resizes only what the canvas keeps. For NV12, most are handed the frame as RGB."""
    image, interpolation = job.arrays[0], job.op.interpolation
    (left, top, across, down), (height, width, _) = job.op.destination, job.outputs[0].shape
    x, y = image.shape[1] / across, image.shape[0] / down
    box = -left * x, -top * y, min(width * x, image.shape[1]), min(height * y, image.shape[0])
    found = {}
    if job.op.input_format == "nv12":
        small, (luma, chroma) = np.empty((height, width, 3), np.uint8), job.arrays
        planes = resizers.planes_first(luma, chroma, box, small, interpolation)
        found = {f"{library}, planes first": resizes for library, resizes in planes.items()}
        image = cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12)
    found |= resizers.resizers(image, [box], (width, height), interpolation)
    return {**_stored(job, found), **pillow.recipes(job, image, box)}
