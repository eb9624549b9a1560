"""Cuts any number of crops from one image, in their order, however few a job takes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evkernels.geometry import Rect
from evkernels.ops.preproc.crops import MAX_ORIGIN
from evkernels.ops.preproc.descriptor import MAX_CROPS, MAX_SIDE
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import DeviceTensor
from evrun.client.client import Client
from evrun.client.ports import Input, specs_of
from evrun.client.tensor import Tensor
from evrun.client.transfer.arrays import require_only_values
from evrun.errors import FieldError, InvalidRequest
from evrun.media.preprocessing.image_input import ImageInput
from evrun.media.preprocessing.oversize import crop_job
from evrun.media.preprocessing.placement import Geometry, as_numbers
from evrun.ops import Preproc, Roi

_MOST_JOB_BYTES = 16 << 20  # so that a long list stays within the session's quota


def regions_of(image: ImageInput, rois: Any, corners: ArrayLike | None) -> Sequence[Rect]:
    """Preproc would drop an invalid one, and every later crop would then belong to another box."""
    if corners is None:
        field, regions = "rois", _rects(rois)
    elif rois is None:
        field, regions = "corners", _around(corners)
    else:
        raise InvalidRequest("corners", "cannot go with rois; give one or the other")
    # The host resizes what Preproc cannot, if it has the pixels.
    reach = 0 if isinstance(image.planes[0], DeviceTensor) else 2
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


async def cut(
    client: Client,
    op: Preproc,
    image: ImageInput,
    geometries: Sequence[Geometry],
    each: TensorSpec,
    timeout: float | None,
) -> Tensor:
    """`each` is one crop's spec."""
    sides = (max(g.source_roi.width, g.source_roi.height) for g in geometries)
    if image.is_oversize or max(sides, default=0) > MAX_SIDE:
        return await _cut_singly(client, op, image, geometries, each, timeout)
    return await _cut_in_lists(client, op, image.planes, geometries, each, timeout)


async def _cut_singly(
    client: Client,
    op: Preproc,
    image: ImageInput,
    geometries: Sequence[Geometry],
    each: TensorSpec,
    timeout: float | None,
) -> Tensor:
    storage = np.empty((len(geometries), each.nbytes), np.uint8)
    for index, geometry in enumerate(geometries):
        with _named_as_rois(index):
            job = await asyncio.to_thread(crop_job, op, image, geometry)
            (crop,) = await client.run(job.op, *job.planes, outputs=[each], timeout=timeout)
        storage[index] = crop._storage
    return Tensor(_stacked(each, len(geometries)), storage)


async def _cut_in_lists(
    client: Client,
    op: Preproc,
    planes: Sequence[Input],
    geometries: Sequence[Geometry],
    each: TensorSpec,
    timeout: float | None,
) -> Tensor:
    per_job = max(1, min(MAX_CROPS, _MOST_JOB_BYTES // each.nbytes))

    async def run(inputs: Sequence[Input], first: int) -> Tensor:
        part = geometries[first : first + per_job]
        rois = [Roi(0, *g.source_roi, destination=g.destination) for g in part]  # type: ignore[misc]
        job, outputs = replace(op, source_rois=rois), [_stacked(each, len(part))]
        with _named_as_rois(first):
            result = await client.run(job, *inputs, outputs=outputs, timeout=timeout)
        tensor: Tensor = result[0]
        return tensor

    if 0 < len(geometries) <= per_job:
        return await run(planes, 0)
    storage = np.empty((len(geometries), each.nbytes), np.uint8)
    async with _uploaded(client, planes if geometries else ()) as inputs:
        for first in range(0, len(geometries), per_job):
            crops = (await run(inputs, first))._storage
            storage[first : first + per_job] = crops.reshape(-1, each.nbytes)
    return Tensor(_stacked(each, len(geometries)), storage)


@contextlib.contextmanager
def _named_as_rois(first: int) -> Iterator[None]:
    """For a job whose list starts at this index of the caller's."""
    try:
        yield
    except FieldError as error:
        name, _, index = error.field.partition("[")
        if name != "source_rois":
            raise
        field = f"rois[{first + int(index.partition(']')[0])}]"
        raise type(error)(field, error.reason) from None


def _stacked(each: TensorSpec, count: int) -> TensorSpec:
    return replace(each, shape=(count, *each.shape))


@contextlib.asynccontextmanager
async def _uploaded(client: Client, planes: Sequence[Input]) -> AsyncIterator[Sequence[Input]]:
    """So that the image travels once, not once a job."""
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
        regions: Sequence[Rect] = coercer(Sequence[Rect])(rois, "rois")
    except InvalidRequest as error:
        hint = "each is x, y, width, height in whole pixels; for corners, use corners="
        raise InvalidRequest(error.field, f"{error.reason} ({hint})") from None
    return regions


def _around(corners: ArrayLike) -> Sequence[Rect]:
    """The least rectangles that cover them. A box of no size still covers a pixel."""
    boxes = as_numbers(corners, "corners")
    if boxes.shape != (0,) and boxes.shape[1:] != (4,):
        raise InvalidRequest(
            "corners", f"must be [N, 4] as x1, y1, x2, y2, got {list(boxes.shape)}"
        )
    regions = []
    for index, box in enumerate(boxes):
        if not (np.all(np.abs(box) < 2**31) and np.all(box[:2] <= box[2:])):
            raise InvalidRequest(
                f"corners[{index}]",
                f"must be finite, with x1 <= x2 and y1 <= y2, got {box.tolist()}",
            )
        origin = np.floor(box[:2])
        sides = np.maximum(np.ceil(box[2:]) - origin, 1)
        regions.append(Rect(*map(int, (*origin, *sides))))
    return regions
