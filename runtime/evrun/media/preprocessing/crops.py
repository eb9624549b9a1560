"""Cuts any number of crops from one image, in as many jobs as that takes."""

import asyncio
import contextlib
import math
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evkernels.geometry import Rect
from evkernels.ops.preproc.crops import MAX_ORIGIN
from evkernels.ops.preproc.descriptor import MAX_CROPS, MAX_SIDE
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.arrays import require_only_values
from evrun.client.buffers import DeviceTensor
from evrun.client.client import Client
from evrun.client.ports import Input, specs_of
from evrun.client.tensor import Tensor, storage_of
from evrun.client.transfer.planes import plane_of
from evrun.errors import FieldError, InvalidRequest
from evrun.media.geometry import Geometry, as_numbers
from evrun.media.preprocessing.compaction import compacted
from evrun.media.preprocessing.image_input import ImageInput
from evrun.media.preprocessing.oversize import crop_call
from evrun.ops import Preproc, Roi

MOST_JOB_BYTES = 16 << 20  # so that a long list stays within the session's quota


def regions_of(image: ImageInput, rois: Any, corners: ArrayLike | None) -> Sequence[Rect]:
    """Refuses an invalid region. Preproc would drop it, and so misnumber every later crop."""
    if corners is None:
        field, regions = "rois", _rects(rois)
    elif rois is None:
        field, regions = "corners", _around(corners)
    else:
        raise InvalidRequest("corners", "cannot go with rois; give one or the other")
    # The host resizes what Preproc cannot, if it has the pixels.
    reach = 0 if image.is_on_device else 2
    width, height = (max(MAX_SIDE, reach * side) for side in image.size)
    farthest = max(MAX_ORIGIN, width, height)
    for index, region in enumerate(regions):
        has_size = 1 <= region.width <= width and 1 <= region.height <= height
        if not has_size or max(abs(region.x), abs(region.y)) > farthest:
            raise InvalidRequest(
                f"{field}[{index}]",
                f"must be from 1x1 to {width}x{height}, with its origin within {farthest} of 0, "
                f"got {region}",
            )
    return regions


async def cut_crops(
    client: Client,
    op: Preproc,
    image: ImageInput,
    geometries: Sequence[Geometry],
    each: TensorSpec,
    timeout: float | None,
) -> Tensor:
    """Returns the crops along a leading axis. `each` is one crop's spec."""
    sides = (max(g.source_roi.width, g.source_roi.height) for g in geometries)
    is_oversize = image.is_oversize or max(sides, default=0) > MAX_SIDE
    # A crop of an oversize image needs its own pixels, and so its own job.
    per_job = 1 if is_oversize else max(1, min(MAX_CROPS, MOST_JOB_BYTES // each.nbytes))

    # A frame goes whole, and stays on the device for its other calls.
    is_frame = all(plane_of(plane) is not None for plane in image.planes)
    pixels: Sequence[Input] = image.planes
    regions: Sequence[Rect] = [g.source_roi for g in geometries]
    if not (client.shared_memory or is_frame or is_oversize or image.is_on_device):
        pixels, regions = compacted(image, regions)

    async def run_job(planes: Sequence[Input], first: int) -> Tensor:
        part = geometries[first : first + per_job]
        try:
            if is_oversize:
                job_op, planes = await asyncio.to_thread(crop_call, op, image, part[0])
            else:
                placed = zip(regions[first : first + per_job], part, strict=True)
                rois = [Roi(0, *area, destination=g.destination) for area, g in placed]  # type: ignore[misc]
                job_op = replace(op, source_rois=rois)
            spec = each if is_oversize else stacked(each, len(part))
            crops: Tensor = (await client.run(job_op, *planes, outputs=[spec], timeout=timeout))[0]
        except FieldError as error:
            if listed := re.match(r"source_rois\[(\d+)]", error.field):  # name the caller's index
                raise type(error)(f"rois[{first + int(listed[1])}]", error.reason) from None
            raise
        return crops

    if not is_oversize and 0 < len(geometries) <= per_job:
        return await run_job(pixels, 0)
    storage = np.empty((len(geometries), each.nbytes), np.uint8)
    needs_upload = geometries and not (is_oversize or is_frame)
    async with _uploaded(client, pixels if needs_upload else ()) as uploaded:
        for first in range(0, len(geometries), per_job):
            crops = await run_job(uploaded or pixels, first)
            packed = storage_of(crops, crops.spec)
            storage[first : first + per_job] = packed.reshape(-1, each.nbytes)
    return Tensor(stacked(each, len(geometries)), storage)


def stacked(each: TensorSpec, count: int) -> TensorSpec:
    return replace(each, shape=(count, *each.shape))


@contextlib.asynccontextmanager
async def _uploaded(client: Client, planes: Sequence[Input]) -> AsyncIterator[Sequence[Input]]:
    """Puts the image on the device, so that it is sent once for all the jobs."""
    async with contextlib.AsyncExitStack() as tensors:

        async def upload(plane: Input, spec: TensorSpec) -> Input:
            if isinstance(plane, DeviceTensor):
                return plane
            tensor = await client.empty(TensorSpec(spec.shape, spec.dtype))
            tensors.push_async_callback(tensor.free)
            await tensor.write(np.asarray(plane))
            return tensor

        yield [await upload(*pair) for pair in zip(planes, specs_of(planes, "image"), strict=True)]


def _rects(rois: Any) -> Sequence[Rect]:
    require_only_values(rois, "rois")
    try:
        return list(coercer(Sequence[Rect])(rois, "rois"))
    except InvalidRequest as error:
        hint = "each is x, y, width, height in whole pixels; for corners, use corners="
        raise InvalidRequest(error.field, f"{error.reason} ({hint})") from None


def _around(corners: ArrayLike) -> Sequence[Rect]:
    """The smallest rectangles that cover the boxes. A box of no size still covers a pixel."""
    boxes = as_numbers(corners, "corners")
    if boxes.shape != (0,) and boxes.shape[1:] != (4,):
        raise InvalidRequest(
            "corners", f"must be [N, 4] as x1, y1, x2, y2, got {list(boxes.shape)}"
        )
    regions = []
    for index, box in enumerate(boxes.tolist()):  # NumPy is slower, for so few numbers
        x1, y1, x2, y2 = box
        if not (-(2**31) < x1 <= x2 < 2**31 and -(2**31) < y1 <= y2 < 2**31):
            raise InvalidRequest(
                f"corners[{index}]", f"must be finite, with x1 <= x2 and y1 <= y2, got {box}"
            )
        x, y = math.floor(x1), math.floor(y1)
        regions.append(Rect(x, y, max(math.ceil(x2) - x, 1), max(math.ceil(y2) - y, 1)))
    return regions
