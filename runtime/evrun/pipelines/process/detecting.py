"""The work of a `Detect` stage, but for its tracks."""

import asyncio
import difflib
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evkernels.errors import shown
from evkernels.geometry import Rect
from evkernels.ops.box_decode.descriptor import KEYPOINTS
from evrun.client.client import Client
from evrun.errors import InvalidRequest
from evrun.media.geometry import Geometry, Size
from evrun.media.preprocessing.image_input import ImageInput
from evrun.models.info import ModelInfo
from evrun.models.recipe import BOX_TASKS
from evrun.ops import BoxDecode, BoxTask
from evrun.pipelines.detections import Detections, Runs, runs_of
from evrun.pipelines.process import tiles
from evrun.pipelines.process.model_jobs import ModelJobs
from evrun.stages import Detect

_MOST_OBJECTS, _MOST_MASKS = 300, 100  # in a frame or a tile
_ROOM_FOR_OTHER_CLASSES = 3  # they are removed only after BoxDecode has chosen the best
_MOST_TO_MERGE = 2000


class _Boxes(NamedTuple):
    """What the model found in the frame or in one tile."""

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int64]
    extras: list[NDArray[Any]]  # each one's keypoints, or its mask over the model's input
    geometry: Geometry


class Detector:
    def __init__(self, info: ModelInfo, stage: Detect) -> None:
        assert info.recipe
        self._stage, self._recipe, self._task = stage, info.recipe, BOX_TASKS[info.recipe.task]
        self._wanted = _class_numbers(stage.classes, info) if stage.classes else None  # type: ignore[arg-type]
        self._most = _MOST_MASKS if self._task is BoxTask.SEGMENTATION else _MOST_OBJECTS
        self._jobs = ModelJobs(info, info.recipe.heads, self._decoder)

    async def detect(self, client: Client, image: ImageInput) -> Detections:
        views = [await self._boxes(client, image, None)]
        for tile in tiles.tiles_of(image.size, self._stage.tiles) if self._stage.tiles else ():
            views.append(await self._boxes(client, image, tile))
        if len(views) > 1 or self._task is BoxTask.SEGMENTATION:
            return await asyncio.to_thread(self._merged, views, image.size)
        return self._detections(*views[0][:4], image.size)

    def _decoder(self, geometry: Geometry) -> BoxDecode:
        recipe, stage = self._recipe, self._stage
        assert recipe.profile
        return BoxDecode(
            profile=recipe.profile,
            task=self._task,
            num_classes=len(recipe.labels),
            model_input_size=geometry.canvas_size,
            original_image_size=geometry.source_size,
            destination=geometry.destination,
            source_roi=geometry.source_roi,
            max_detections=self._most * (_ROOM_FOR_OTHER_CLASSES if stage.classes else 1),
            detection_threshold=stage.threshold,
            nms_iou_threshold=recipe.iou if stage.iou is None else stage.iou,
            score_activation=recipe.activation,
        )

    async def _boxes(self, client: Client, image: ImageInput, tile: Rect | None) -> _Boxes:
        result, geometry = await self._jobs.run(client, image, tile)
        boxes, scores, classes, (count,), *extra = map(np.asarray, result)
        xyxy = boxes[:count].astype(np.float32)
        xyxy[:, 2:] += xyxy[:, :2]
        kept = np.arange(count)
        if tile:  # beyond it there was only padding
            corner = tile.x + tile.width, tile.y + tile.height
            xyxy = xyxy.clip((tile.x, tile.y) * 2, corner * 2).astype(np.float32)
            kept = np.flatnonzero((xyxy[:, 2:] > xyxy[:, :2]).all(axis=1))
        if self._wanted is not None:
            kept = kept[np.isin(classes[kept], self._wanted)][: self._most]
        xyxy = xyxy[kept]
        extras = list(extra[0][kept]) if extra else []
        return _Boxes(xyxy, scores[kept], classes[kept].astype(np.int64), extras, geometry)

    def _merged(self, views: Sequence[_Boxes], size: Size) -> Detections:
        """It takes time."""
        origins = [(view, row) for view, each in enumerate(views) for row in range(len(each.xyxy))]
        sights = [tiles.sights_of(each.xyxy, each.geometry.source_roi, size) for each in views]
        columns = [np.concatenate([each[column] for each in views]) for column in range(3)]
        best = np.argsort(-columns[1], kind="stable")[:_MOST_TO_MERGE]
        xyxy, scores, classes = (column[best] for column in columns)
        origin = np.array(origins, int).reshape(-1, 2)[best]
        objects = tiles.objects_in(xyxy, classes, origin[:, 0], np.concatenate(sights)[best])
        objects = sorted(objects, key=lambda found: found[0].min())[: self._most]
        boxes = np.array([tiles.outline_of(xyxy[pieces]) for _, pieces in objects], np.float32)
        extras: list[Any] = []
        for box, (_, pieces) in zip(boxes, objects, strict=True):
            sources = [(views[view], row) for view, row in origin[pieces]]
            if self._task is BoxTask.SEGMENTATION:
                extras.append(_mask(box, [(v.extras[row], v.geometry) for v, row in sources]))
            elif self._task is BoxTask.POSE:
                extras.append(sources[0][0].extras[sources[0][1]])
        leaders = np.array([members.min() for members, _ in objects], int)
        return self._detections(
            boxes.reshape(-1, 4), scores[leaders], classes[leaders], extras, size
        )

    def _detections(
        self,
        xyxy: NDArray[Any],
        scores: NDArray[Any],
        classes: NDArray[Any],
        extras: Any,
        size: Size,
    ) -> Detections:
        is_pose = self._task is BoxTask.POSE
        return Detections(
            xyxy=xyxy,
            scores=scores,
            classes=classes,
            labels=[self._recipe.labels[number] for number in classes.tolist()],
            keypoints=np.array(extras, np.float32).reshape(-1, KEYPOINTS, 3) if is_pose else None,
            _mask_runs=extras if self._task is BoxTask.SEGMENTATION else None,
            _frame_size=size,
        )


def _class_numbers(classes: Sequence[str | int], info: ModelInfo) -> list[int]:
    assert info.recipe
    labels, model = info.recipe.labels, f"the model {info.name!r}"
    listing = f"`evrun models {shlex.quote(info.name)}` lists them"
    for each in classes:
        if isinstance(each, int) and not 0 <= each < len(labels):
            raise InvalidRequest("classes", f"{model} has 0 to {len(labels) - 1}, got {each}")
        if isinstance(each, str) and each not in labels:
            likely = difflib.get_close_matches(each[:100].lower(), labels)
            advice = f"the nearest are {shown(likely)}" if likely else listing
            raise InvalidRequest("classes", f"{model} has no label {shown(each)}; {advice}")
    wanted = set(classes)
    return [number for number, label in enumerate(labels) if wanted & {number, label}]


def _mask(box: NDArray[Any], pieces: Sequence[tuple[NDArray[np.uint8], Geometry]]) -> Runs:
    """Resizes to the frame's pixels only the part that is inside the box."""
    width, height = (box[2:] - box[:2]).astype(int).tolist()
    inside = np.zeros((height, width), bool)
    for grid, geometry in pieces if inside.size else ():
        scale = np.divide(grid.shape[::-1], geometry.canvas_size)
        extent = (geometry.to_canvas(box) * np.tile(scale, 2)).tolist()
        resized = Image.fromarray(grid).transform(
            (width, height), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
        )
        inside |= np.asarray(resized) > 127
    return runs_of(inside)
