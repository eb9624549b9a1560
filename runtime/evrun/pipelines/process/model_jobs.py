"""Runs a model on a picture or on its regions. Each job is one graph, from pixels to results."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.geometry import Rect
from evkernels.ops.infer.parameters import has_batch
from evkernels.ops.preproc.descriptor import MAX_CROPS
from evkernels.spec import TensorSpec
from evrun.client.client import Client
from evrun.client.graph import Graph
from evrun.client.jobs import Result
from evrun.client.ports import specs_of
from evrun.client.requests import PlanFacts
from evrun.client.tensor import Tensor
from evrun.errors import InvalidRequest
from evrun.media.geometry import Geometry
from evrun.media.preprocessing.crops import MOST_JOB_BYTES, regions_of, stacked
from evrun.media.preprocessing.image_input import ImageInput
from evrun.media.preprocessing.model_input import ModelInput, call_for
from evrun.media.preprocessing.oversize import crop_call
from evrun.models.info import ModelInfo
from evrun.models.recipe import crop_input, input_for
from evrun.ops import BoxDecode, Infer, Preproc, Roi
from evrun.v1 import graph_pb2
from evrun.v1.session_pb2 import Completed

_KEPT_GRAPHS = 128  # the most tiles, of two sizes of frame


class _Job(NamedTuple):
    graph: Graph
    masks: tuple[NDArray[Any], ...]  # the inputs that follow the planes


class ModelJobs:
    """A job gives the model's `ports` in order, or else what `decode` makes of them."""

    def __init__(
        self,
        info: ModelInfo,
        ports: Sequence[str],
        decode: Callable[[Geometry], BoxDecode] | None = None,
    ) -> None:
        assert info.recipe
        self._info, self._recipe, self._infer = info, info.recipe, Infer(model=info)
        self._places = [[port.name for port in info.outputs].index(name) for name in ports]
        self.rows = {  # what each port holds for one picture
            port.name: TensorSpec(port.shape[has_batch(info) :] or (1,), port.dtype)
            for port in map(info.outputs.__getitem__, self._places)
        }
        self._decode = decode
        # Admitting a graph costs more than a small model does, and every frame has the same.
        self._kept: Callable[..., tuple[_Job, Geometry]] = functools.lru_cache(_KEPT_GRAPHS)(
            self._plan
        )
        self._kept_crops: Callable[..., _Job] = functools.lru_cache(_KEPT_GRAPHS)(self._plan_crops)

    async def run(
        self, client: Client, image: ImageInput, tile: Rect | None = None
    ) -> tuple[Result, Geometry]:
        if image.is_oversize:
            job, planes, geometry = await asyncio.to_thread(self._plan_oversize, image, tile)
        else:
            planes, specs = image.planes, specs_of(image.planes, "image")
            job, geometry = self._kept(image._replace(planes=()), specs, tile)
        return await client.run(job.graph, *planes, *job.masks), geometry

    def require_crops(self) -> None:
        if not crop_input(self._recipe):
            reason = "takes each picture at a size of its own, so it cannot run on crops"
            raise InvalidRequest("of", f"the model {self._info.name!r} {reason}")

    async def run_on_boxes(self, client: Client, image: ImageInput, xyxy: NDArray[Any]) -> Result:
        """Each output has a row for each box. Other clients get their turns between the batches."""
        model, results = crop_input(self._recipe), []
        assert model
        regions = regions_of(image, None, xyxy)
        most = min(self._info.max_batch, MAX_CROPS, MOST_JOB_BYTES // model.spec.nbytes)
        step = 1 if image.is_oversize or not has_batch(self._info) else max(most, 1)
        for first in range(0, len(regions), step):
            places = [_place(model, image, region) for region in regions[first : first + step]]
            if image.is_oversize:
                op, planes = await asyncio.to_thread(crop_call, _op(model, image), image, places[0])
                graph, masks = self._job(op, specs_of(planes, "image"), model.spec, places[0])
            else:
                planes, bare = image.planes, image._replace(planes=())
                graph, masks = self._kept_crops(bare, specs_of(planes, "image"), len(places))
                graph = graph._edited(functools.partial(_move_crops, places))
            results.append(await client.run(graph, *planes, *masks))
        return self.joined(results)

    def joined(self, results: Sequence[Result]) -> Result:
        """Their rows in order, under the model's own names."""
        tensors = []
        for place, row in enumerate(self.rows.values()):
            data = bytearray().join(result[place]._storage.data for result in results)
            tensors.append(Tensor(stacked(row, len(data) // row.nbytes), data))
        reply = results[-1]._reply if results else Completed()
        return Result([*self.rows], PlanFacts(None, ()), tensors, reply)

    def _plan(
        self, image: ImageInput, planes: Sequence[TensorSpec], tile: Rect | None
    ) -> tuple[_Job, Geometry]:
        model = self._input_for(image, tile)
        if tile:
            geometry = _place(model, image, tile)
            op, spec = _op(model, image, [geometry]), stacked(model.spec, 1)
        else:
            (op, _), spec, geometry = call_for(model, image)
        return self._job(op, planes, spec, geometry), geometry

    def _plan_crops(self, image: ImageInput, planes: Sequence[TensorSpec], count: int) -> _Job:
        """Its crops are all the first pixel, until `_move_crops` puts them in their places."""
        model = crop_input(self._recipe)
        assert model
        place = _place(model, image, Rect(0, 0, 1, 1))
        op = _op(model, image, [place] * count)
        return self._job(op, planes, stacked(model.spec, count), place)

    def _plan_oversize(
        self, image: ImageInput, tile: Rect | None
    ) -> tuple[_Job, Sequence[Any], Geometry]:
        model = self._input_for(image, tile)
        if tile:
            geometry = _place(model, image, tile)
            call = crop_call(_op(model, image), image, geometry)
        else:
            call, _, geometry = call_for(model, image)
        job = self._job(call.op, specs_of(call.planes, "image"), model.spec, geometry)
        return job, call.planes, geometry

    def _input_for(self, image: ImageInput, tile: Rect | None) -> ModelInput:
        size = (tile.width, tile.height) if tile else image.size
        return input_for(self._recipe, size, image.pixel_aspect)

    def _job(
        self, op: Preproc, planes: Sequence[TensorSpec], spec: TensorSpec, geometry: Geometry
    ) -> _Job:
        graph, masks = Graph(), []
        pixels = [graph.input(f"plane{place}", plane) for place, plane in enumerate(planes)]
        inputs = {self._recipe.image_port: graph.add(op, *pixels, outputs=[spec])[0]}
        for port in self._info.inputs:
            if port.name == self._recipe.mask_port:
                masks.append(mask := np.ones(_mask_shape(port.shape, spec), port.dtype.numpy))
                inputs[port.name] = graph.input("mask", TensorSpec(mask.shape, port.dtype))
        outputs = graph.add(self._infer, *(inputs[port.name] for port in self._info.inputs))
        values = [outputs[place] for place in self._places]
        if self._decode:
            values = [*graph.add(self._decode(geometry), *values)]
        graph.output(**{f"output{place}": value for place, value in enumerate(values)})
        return _Job(graph, tuple(masks))


def _place(model: ModelInput, image: ImageInput, region: Rect) -> Geometry:
    return model.geometry(image.size, region, pixel_aspect=image.pixel_aspect)


def _op(model: ModelInput, image: ImageInput, places: Sequence[Geometry] = ()) -> Preproc:
    rois = [Roi(0, *place.source_roi, destination=place.destination) for place in places]  # type: ignore[misc]
    matrix = image.color_matrix
    return replace(
        model._op, input_format=image.format, color_matrix=matrix, source_rois=rois or None
    )


def _move_crops(places: Sequence[Geometry], graph: graph_pb2.Graph) -> None:
    for roi, place in zip(graph.steps[0].operation.preproc.source_rois.values, places, strict=True):
        roi.x, roi.y, roi.width, roi.height = place.source_roi
        to = roi.destination
        to.x, to.y, to.width, to.height = place.destination


def _mask_shape(declared: Sequence[int], spec: TensorSpec) -> tuple[int, ...]:
    """It says that no pixel is padding. Some exports fix it at a coarser size than the image."""
    batch, *sides = (1, *spec.shape)[-4:-1]
    return batch, *(side if d < 0 else d for d, side in zip(declared[1:], sides, strict=True))
