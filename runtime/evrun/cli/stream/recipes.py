"""Which pipeline `evrun stream` runs, and which of its results go to which output."""

import dataclasses
import os
from collections.abc import Mapping
from typing import NamedTuple

from evrun import ops
from evrun.cli.common.flags import refusal
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.stream.flags import OBJECTS, OutputFlags
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.config.rules import flag_of
from evrun.errors import InvalidRequest
from evrun.media import Geometry, ModelInput, Ready
from evrun.pipelines.observation import Observation
from evrun.pipelines.pipeline import Pipeline, Stage
from evrun.stages import Preview
from evrun.wire.names import is_name

_INPUT, _PREVIEW, _HISTOGRAM = "input", "preview", "histogram"


class Products(NamedTuple):
    """What there is to write for a frame. The keys go into the files' names."""

    event: Observation
    tensors: Mapping[str, Tensor]
    previews: Mapping[str, Tensor | bytes | None]  # None where its fps skipped the frame
    histogram: tuple[Geometry, Result] | None = None


class FlagRecipe:
    """The pipeline that the model's flags and the outputs ask for."""

    def __init__(self, model: ModelFlags, output: OutputFlags, is_connected: bool) -> None:
        if model.size is None and not model.preset:
            model = dataclasses.replace(model, size="640x640")
        self._output, self._is_connected = output, is_connected
        self._model, self._picture = model.model(), model.picture()

    def pipeline(self, frame_id: int | None = None) -> Pipeline:
        """Without an id, it serves every frame."""
        output = self._output
        is_kept = frame_id is None or output.keeps(frame_id)
        # Plain pixels land in the same place, and are up to four times fewer bytes to fetch.
        needs_values = not self._is_connected or output.events or (output.tensors and is_kept)
        stages: dict[str, Stage] = {_INPUT: self._model if needs_values else self._picture}
        if ((output.previews and is_kept) or output.video) and stages[_INPUT] != self._picture:
            stages[_PREVIEW] = self._picture
        if output.histograms:
            stages[_HISTOGRAM] = ops.Histogram()
        return Pipeline(**stages)

    def products(self, seen: Observation) -> Products:
        ready = seen[_INPUT]
        asked, histogram = {_INPUT: ready}, None
        if self._output.histograms:
            asked[_HISTOGRAM], histogram = seen[_HISTOGRAM], (ready.geometry, seen[_HISTOGRAM])
        tensors, previews = {"": ready.tensor}, {"": seen.results.get(_PREVIEW, ready).tensor}
        return Products(dataclasses.replace(seen, results=asked), tensors, previews, histogram)

    def reworded(self, note: str) -> str:
        """The user named no stage."""
        for stage in (_INPUT, _PREVIEW, _HISTOGRAM):
            note = note.replace(f" failed: {stage}: ", " failed: ", 1)
        return note


class StageRecipe:
    """The pipeline of --detect and --classify."""

    def __init__(self, stages: Mapping[str, Stage], model: ModelFlags, output: OutputFlags) -> None:
        flag = "--detect" if OBJECTS in stages else "--classify"
        _refuse_model_flags(model, f"{flag}, whose model says what input it takes")
        for name, given in (("--tensors", output.tensors), ("--histograms", output.histograms)):
            if given:
                raise InvalidRequest(name, f"cannot go with {flag}; use --pipeline to combine them")
        drawing = {_PREVIEW: Preview(draw=[*stages], quality=90)}
        self._names = [*stages]
        self._pipeline = Pipeline(**stages, **drawing if output.previews or output.video else {})

    def pipeline(self, frame_id: int | None = None) -> Pipeline:
        return self._pipeline

    def products(self, seen: Observation) -> Products:
        event = dataclasses.replace(seen, results={name: seen[name] for name in self._names})
        return Products(event, {}, {"": seen[_PREVIEW]} if _PREVIEW in seen.results else {})

    def reworded(self, note: str) -> str:
        return note


class GivenRecipe:
    """The pipeline of --pipeline."""

    def __init__(
        self, typed: str, model: ModelFlags, output: OutputFlags, is_connected: bool
    ) -> None:
        _refuse_model_flags(model, "--pipeline, where a model_input stage holds such settings")
        if output.histograms:
            advice = 'give it a table with stage = "histogram", and use --events'
            raise InvalidRequest("--histograms", f"cannot go with --pipeline; {advice}")
        self._typed, self._output = typed, output
        self._pipeline: Pipeline | str = typed
        if not is_name(typed) or (os.path.exists(typed) and not os.path.isdir(typed)):
            self._pipeline = _load(typed)
            kinds = set(map(type, self._pipeline.stages.values()))
            self._require_stages(ModelInput in kinds, Preview in kinds)
        elif not is_connected:
            advice = "check the path, or add --connect if it names a daemon's pipeline"
            raise InvalidRequest("--pipeline", f"{typed!r} is not a file; {advice}")

    def pipeline(self, frame_id: int | None = None) -> Pipeline | str:
        return self._pipeline

    def products(self, seen: Observation) -> Products:
        results = seen.results.items()
        tensors = {name: each.tensor for name, each in results if isinstance(each, Ready)}
        previews = {name: each for name, each in results if isinstance(each, bytes | None)}
        # Only its results show what a daemon's pipeline holds.
        self._require_stages(bool(tensors), bool(previews))
        return Products(seen, tensors, previews)

    def reworded(self, note: str) -> str:
        return note

    def _require_stages(self, has_input: bool, has_preview: bool) -> None:
        for flag, kind, has_stage in (
            ("--tensors", "model_input", has_input),
            ("--previews", "preview", has_preview),
            ("--video", "preview", has_preview),
        ):
            if flag in self._output.folders() | self._output.files() and not has_stage:
                rule = f"needs a {kind} stage, and the pipeline {self._typed!r} has none"
                raise InvalidRequest(flag, rule)


Recipe = FlagRecipe | StageRecipe | GivenRecipe


def _refuse_model_flags(model: ModelFlags, rival: str) -> None:
    for name, value in vars(model).items():
        if value != getattr(ModelFlags, name):
            raise refusal(flag_of(name), value, f"cannot go with {rival}")


def _load(path: str) -> Pipeline:
    try:
        return Pipeline.load(path)
    except InvalidRequest as error:
        reason = error.reason if error.field == "path" else str(error)
        raise InvalidRequest("--pipeline", reason) from None
