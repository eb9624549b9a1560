"""The objects that a `Detect` stage found, and their message."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evrun.media.geometry import Size
from evrun.v1 import pipeline_pb2 as pb

Runs = NDArray[np.int64]

_DIGITS = 6  # more would show only float32's noise


@dataclass(frozen=True, kw_only=True, eq=False)
class Detections:
    """The objects in one frame, the highest score first. `len()` gives their number, N.

    All coordinates are in the pixels of the frame.

    Attributes:
        xyxy: float32 `[N, 4]`. Each box's left, top, right and bottom, in whole pixels.
        scores: float32 `[N]`.
        classes: int64 `[N]`.
        labels: The name of each one's class.
        track_ids: int64 `[N]` with `track=True`, and otherwise `None`. They start at 1, and no id
            is given to two tracks of a watch.
        keypoints: float32 `[N, K, 3]`, as x, y and visibility. `None` unless the model has them.
    """

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int64]
    labels: list[str]
    track_ids: NDArray[np.int64] | None = None
    keypoints: NDArray[np.float32] | None = None
    _mask_runs: Sequence[Runs] | None = field(default=None, repr=False)  # as in the message
    _frame_size: Size = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """bool `[N, height, width]`, or `None` unless the model has them. Made on first use."""
        if self._mask_runs is None:
            return None
        masks = np.zeros((len(self), *self._frame_size[::-1]), bool)
        for place, (x1, y1, x2, y2) in enumerate(self.xyxy.astype(int)):
            masks[place, y1:y2, x1:x2] = mask_in_box(self._mask_runs[place], (x2 - x1, y2 - y1))
        return masks

    def to_list(self) -> list[dict[str, Any]]:
        """Returns a dict for each object, in a form that `json.dumps` takes.

        It has `label`, `class`, `score` and `xyxy`, and where there are any, `track_id`,
        `keypoints` and `mask_runs`. Those are the box's pixels row by row, as the lengths of runs
        that are outside the object and inside it in turn.
        """
        columns: dict[str, Any] = {
            "label": self.labels,
            "class": self.classes.tolist(),
            "score": rounded(self.scores),
            "xyxy": self.xyxy.astype(int).tolist(),
        }
        if self.track_ids is not None:
            columns["track_id"] = self.track_ids.tolist()
        if self.keypoints is not None:
            columns["keypoints"] = rounded(self.keypoints)
        if self._mask_runs is not None:
            columns["mask_runs"] = [runs.tolist() for runs in self._mask_runs]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _rows(self, places: NDArray[np.intp]) -> Self:
        changes: dict[str, Any] = {}
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                changes[name] = column[places]
            elif isinstance(column, list):
                changes[name] = [column[place] for place in places]
        return dataclasses.replace(self, **changes)


def rounded(values: NDArray[np.float32]) -> Any:
    return values.astype(float).round(_DIGITS).tolist()


def runs_of(mask: NDArray[np.bool_]) -> Runs:
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff(edges, prepend=0, append=mask.size)


def mask_in_box(runs: Runs, size: Size) -> NDArray[np.bool_]:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size[::-1])


def encode_detections(found: Detections) -> pb.Detections:
    message = pb.Detections(
        is_tracked=found.track_ids is not None, has_masks=found._mask_runs is not None
    )
    boxes, classes, scores = found.xyxy.astype(int), found.classes.tolist(), found.scores.tolist()
    for place, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        each = message.objects.add(label=found.labels[place], x1=x1, y1=y1, x2=x2, y2=y2)
        each.class_id, each.score = classes[place], scores[place]
        if found.track_ids is not None:
            each.track_id = int(found.track_ids[place])
        if found.keypoints is not None:
            for x, y, visibility in found.keypoints[place].tolist():
                each.keypoints.add(x=x, y=y, visibility=visibility)
        if found._mask_runs is not None:
            each.mask_runs.extend(found._mask_runs[place].tolist())
    if found.keypoints is not None:
        message.keypoint_count = found.keypoints.shape[1]
    return message


def detections_in(message: pb.Detections, frame_size: Size) -> Detections:
    objects, keypoints = list(message.objects), None
    if count := message.keypoint_count:
        points = [(p.x, p.y, p.visibility) for each in objects for p in each.keypoints]
        keypoints = np.array(points, np.float32).reshape(-1, count, 3)
    ids = np.array([each.track_id for each in objects], np.int64) if message.is_tracked else None
    runs = [np.array(each.mask_runs, np.int64) for each in objects] if message.has_masks else None
    return Detections(
        xyxy=np.array([(o.x1, o.y1, o.x2, o.y2) for o in objects], np.float32).reshape(-1, 4),
        scores=np.array([each.score for each in objects], np.float32),
        classes=np.array([each.class_id for each in objects], np.int64),
        labels=[each.label for each in objects],
        track_ids=ids,
        keypoints=keypoints,
        _mask_runs=runs,
        _frame_size=frame_size,
    )
