"""The work of `Classify` and `Model` stages, which run a model on the frame or on each object."""

import numpy as np

from evrun.client.client import Client
from evrun.client.jobs import Result
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.media.preprocessing.image_input import ImageInput
from evrun.models.info import ModelInfo
from evrun.ops import ScoreActivation
from evrun.pipelines.classifications import Classifications
from evrun.pipelines.detections import Detections
from evrun.pipelines.process.model_jobs import ModelJobs
from evrun.stages import Classify, Model

_MOST_OUTPUT_BYTES = 64 << 20  # for all of a frame's objects


class Outputs:
    """A model's own outputs, with a row for the frame or for each object."""

    def __init__(self, info: ModelInfo, stage: Classify | Model) -> None:
        assert info.recipe
        is_all = isinstance(stage, Model)
        ports = [port.name for port in info.outputs] if is_all else info.recipe.heads
        self._name, self._jobs = info.name, ModelJobs(info, ports)
        if stage.of:
            self._jobs.require_crops()
        self._row_bytes = sum(row.nbytes for row in self._jobs.rows.values())

    async def run(self, client: Client, image: ImageInput, objects: Detections | None) -> Result:
        if objects is None:
            return self._jobs.joined([(await self._jobs.run(client, image))[0]])
        if (nbytes := len(objects) * self._row_bytes) > _MOST_OUTPUT_BYTES:
            raise ResourceExhausted(
                f"the outputs of {self._name!r} for {len(objects)} objects are {nbytes} bytes, and "
                f"the limit is {_MOST_OUTPUT_BYTES}; raise the detector's threshold"
            )
        return await self._jobs.run_on_boxes(client, image, objects.xyxy)


class Classifier:
    def __init__(self, info: ModelInfo, stage: Classify) -> None:
        assert info.recipe
        self._name, self._recipe, self._top = info.name, info.recipe, stage.top
        self._outputs = Outputs(info, stage)
        if stage.top > (count := len(info.recipe.labels)):
            rule = f"must be at most {count}, the classes of {info.name!r}"
            raise InvalidRequest("top", f"{rule}; got {stage.top}")

    async def run(
        self, client: Client, image: ImageInput, objects: Detections | None
    ) -> Classifications:
        labels, (raw,) = self._recipe.labels, await self._outputs.run(client, image, objects)
        raw = np.asarray(raw).reshape(-1, len(labels)).astype(np.float32)
        if not np.isfinite(best := raw.max(axis=1, keepdims=True)).all():
            raise InvalidRequest("model", f"{self._name!r} gave scores that are not finite")
        if self._top == 1:
            classes = raw.argmax(axis=1, keepdims=True)
        else:
            classes = np.argsort(-raw, axis=1, kind="stable")[:, : self._top]
        scores = np.take_along_axis(raw, classes, axis=1)
        if self._recipe.activation is ScoreActivation.SOFTMAX:
            scores = np.exp(scores - best) / np.exp(raw - best).sum(axis=1, keepdims=True)
        elif self._recipe.activation is ScoreActivation.SIGMOID:
            scores = np.exp(-np.logaddexp(0, -scores))
        names = [[labels[number] for number in row] for row in classes.tolist()]
        return Classifications(classes=classes.astype(np.int64), scores=scores, labels=names)
