"""The pipeline behind each picture on the page, and the message that carries its results."""

import itertools
import json
import struct
from typing import Any, NamedTuple, Self

import numpy as np

from evrun import ops
from evrun.pipelines.classifications import Classifications
from evrun.pipelines.detections import Detections
from evrun.pipelines.observation import Observation
from evrun.pipelines.pipeline import MOST_STAGES, Pipeline, Stage
from evrun.pipelines.process.drawing import corners_in
from evrun.stages import Classify, Detect, Preview
from evrun.wire.names import is_name

_WIDTHS = {"tile": 400, "medium": 800, "large": 1280}
_TILE_FPS, _FPS = 5, 15
_MOST_CORNERS = 5000


class View(NamedTuple):
    """One camera's picture. All but a tile on the wall also have a histogram."""

    camera: str
    size: str
    pipeline: str = ""  # the name of the one whose results are drawn
    revision: int = 0  # of that pipeline

    @classmethod
    def parse(cls, sent: Any) -> Self | None:
        """Raises TypeError if the page cannot have sent it."""
        if sent is None:
            return None
        view = cls(**sent)
        is_typed = list(map(type, view)) == [str, str, str, int]
        if not (is_typed and is_name(view.camera) and view.size in _WIDTHS):
            raise TypeError
        return view

    @property
    def fps(self) -> int:
        return _TILE_FPS if self.size == "tile" else _FPS

    def pipeline_with(self, named: Pipeline | None) -> Pipeline:
        """The picture is of the same frame as the results, so that boxes are never late."""
        stages = drawn_stages(named) if named else {}
        own: dict[str, Stage] = {} if self.size == "tile" else {"histogram": ops.Histogram()}
        for name, stage in (own | {"picture": Preview(_WIDTHS[self.size])}).items():
            while name in stages:
                name += "_"
            stages[name] = stage
        return Pipeline(**stages)


PHOTOGRAPH = View("", "large")


def drawn_stages(named: Pipeline) -> dict[str, Stage]:
    """They leave room for a histogram and a picture."""
    kinds = Detect | Classify | ops.Fast | ops.FastBrief
    drawn = (item for item in named.stages.items() if isinstance(item[1], kinds))
    return dict(itertools.islice(drawn, MOST_STAGES - 2))


def message_of(facts: dict[str, Any], jpeg: bytes = b"") -> bytes:
    """The length of some JSON, that JSON, and then the picture if there is one."""
    text = json.dumps(facts, separators=(",", ":")).encode()
    return struct.pack(">I", len(text)) + text + jpeg


def picture_message(pipeline: Pipeline, seen: Observation) -> bytes:
    """Its coordinates are the frame's pixels, and not the picture's."""
    facts: dict[str, Any] = {"size": seen.size, "classes": [], "corners": []}
    objects: dict[str, list[dict[str, Any]]] = {}
    for name, stage in pipeline.stages.items():
        result = seen[name]
        if isinstance(result, Detections):
            objects[name] = [each | {"kinds": []} for each in result.to_list()]
        elif isinstance(stage, Classify) and stage.of:
            for each, classes in zip(objects[stage.of], _ranked(result), strict=True):
                each["kinds"] += classes[:1]
        elif isinstance(stage, Classify):
            facts["classes"] += _ranked(result)[0]
        elif isinstance(stage, ops.Histogram):
            facts["histogram"] = np.asarray(result["counts"]).ravel().tolist()
        elif isinstance(stage, Preview):
            jpeg = result
        else:
            facts["corners"] += corners_in(result)[:_MOST_CORNERS].tolist()
    return message_of(facts | {"objects": list(itertools.chain(*objects.values()))}, jpeg)


def _ranked(kinds: Classifications) -> list[list[dict[str, Any]]]:
    return [
        [{"label": label, "score": score} for label, score in zip(labels, scores, strict=True)]
        for labels, scores in zip(kinds.labels, kinds.scores.tolist(), strict=True)
    ]
