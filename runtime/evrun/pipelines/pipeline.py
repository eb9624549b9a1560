"""What to compute for each frame."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.errors import field_path, shown
from evkernels.layouts import MlaTiled
from evkernels.operands.checks import either
from evkernels.spec import TensorSpec
from evrun import ops
from evrun.config.toml_file import read_toml
from evrun.errors import InvalidRequest
from evrun.media.preprocessing.model_input import ModelInput, constructor_for
from evrun.stages import Classify, Detect, Model, Preview
from evrun.wire.names import checked_name

GrayOperation = ops.Histogram | ops.Fast | ops.FastBrief
ModelStage = Detect | Classify | Model
Stage = ModelInput | GrayOperation | ModelStage | Preview

MOST_STAGES = 16

_KINDS: dict[str, Any] = {
    "model_input": ModelInput,
    "histogram": ops.Histogram,
    "fast": ops.Fast,
    "fast_brief": ops.FastBrief,
    "detect": Detect,
    "classify": Classify,
    "model": Model,
    "preview": Preview,
}
_DRAWN = (Detect, Classify, ops.Fast, ops.FastBrief)
_USUAL_MODEL_BYTES = 64 << 10
_ANY_FRAME = TensorSpec((1024, 1024, 1), DType.UINT8)


class Pipeline:
    """Named stages, in order, for [`watch`][evrun.Client.watch] and [`apply`][evrun.Client.apply].

    It holds no frame size, so one pipeline serves every camera and photograph.

    Args:
        **stages: From 1 to 16. Each is one of `evrun.stages`, a `media.ModelInput`, or an
            `ops.Histogram`, `ops.Fast` or `ops.FastBrief`, which runs on the frame's luma.

    Raises:
        InvalidRequest: A stage is of another kind, is invalid, or names one that is not before it.
    """

    __slots__ = ("_stages",)

    def __init__(self, /, **stages: Stage) -> None:
        if not 1 <= len(stages) <= MOST_STAGES:
            raise InvalidRequest("stages", f"must be from 1 to {MOST_STAGES}, got {len(stages)}")
        self._stages: dict[str, Stage] = {}
        for name, stage in stages.items():
            self._check(checked_name(name, "stages"), stage)
            self._stages[name] = stage

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a TOML file that has a table for each stage.

        Args:
            path: The file. Each table has the key `stage`, and that stage's own fields.

        Raises:
            InvalidRequest: The file cannot be read, or has a key or a value that is not allowed.
        """
        if not isinstance(path, str | os.PathLike):
            raise InvalidRequest("path", f"must be a str or a Path, got {shown(path)}")
        tables = read_toml(Path(path), "path", 'text goes in quotes, as in stage = "histogram"')
        try:
            return cls(**stages_in(tables))
        except InvalidRequest as error:
            raise InvalidRequest(f"{os.fspath(path)}: {error.field}", error.reason) from None

    @property
    def stages(self) -> Mapping[str, Stage]:
        """Each stage by its name, in order."""
        return MappingProxyType(self._stages)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and [*self._stages.items()] == [*other._stages.items()]

    def __hash__(self) -> int:
        return hash(tuple(self._stages.items()))

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(f'{name}={each!r}' for name, each in self._stages.items())})"

    def _check(self, name: str, stage: object) -> None:
        if not isinstance(stage, Stage):
            kinds = (
                "one of evrun.stages, a ModelInput, or the operation Histogram, Fast or FastBrief"
            )
            raise InvalidRequest(name, f"must be {kinds}; got {shown(stage)}")
        if isinstance(stage, Preview):
            for drawn in stage.draw or ():
                self._require_earlier(f"{name}.draw", drawn, _DRAWN)
        elif isinstance(stage, Classify | Model) and stage.of is not None:
            self._require_earlier(f"{name}.of", stage.of, (Detect,))
        elif isinstance(stage, ops.Fast | ops.FastBrief) and stage.capacity is None:
            raise InvalidRequest(f"{name}.capacity", "is required: the most corners for a frame")
        try:
            result_bytes(stage)
        except InvalidRequest as error:
            raise InvalidRequest(field_path(name, error.field), error.reason) from None

    def _require_earlier(self, field: str, name: str, kinds: tuple[type, ...]) -> None:
        fitting = [earlier for earlier, each in self._stages.items() if isinstance(each, kinds)]
        if name not in fitting:
            rule = f"must name a {either(k.__name__ for k in kinds)} stage that comes before it"
            advice = f"those are {shown(fitting)}" if fitting else "put one first"
            raise InvalidRequest(field, f"{rule}, got {shown(name)}; {advice}")


def needed_by(stage: Stage) -> Sequence[str]:
    """The earlier stages whose results it uses."""
    if isinstance(stage, Preview):
        return stage.draw or ()
    return [stage.of] if isinstance(stage, Classify | Model) and stage.of else ()


def result_bytes(stage: Stage) -> int:
    """For a model or a preview it is a guess, which is ample for a 1080p picture."""
    if isinstance(stage, ModelStage):
        return _USUAL_MODEL_BYTES
    if isinstance(stage, ModelInput):
        return stage.spec.nbytes
    if isinstance(stage, Preview):
        return (stage.width or 1920) ** 2 // 4
    return admit(Request(stage, (_ANY_FRAME,))).port_bytes[1]


def stages_in(tables: Mapping[str, Any]) -> dict[str, Stage]:
    """From TOML's tables."""
    stages = {}
    for name, table in tables.items():
        if not (isinstance(table, dict) and "stage" in table):
            raise InvalidRequest(name, 'must be a table with a key such as stage = "histogram"')
        try:
            stages[name] = stage_of(**table)
        except InvalidRequest as error:
            raise InvalidRequest(field_path(name, error.field), error.reason) from None
    return stages


def stage_of(stage: object, **fields: Any) -> Stage:
    if not (make := _KINDS.get(stage) if isinstance(stage, str) else None):
        raise InvalidRequest("stage", f"must be one of {', '.join(_KINDS)}; got {shown(stage)}")
    known = [field.name for field in dataclasses.fields(make) if field.init]
    if make is ModelInput:
        known.append("preset")
        make = constructor_for(fields.pop("preset", None), fields)
        if isinstance(layout := fields.get("layout"), dict):
            fields["layout"] = _tiled(layout)
    if unknown := fields.keys() - known:
        keys = f"its keys are {', '.join(known)}" if known else "it has no other"
        raise InvalidRequest(min(unknown), f"is not a key of the stage {stage}; {keys}")
    if "model" in known and "model" not in fields:
        raise InvalidRequest("model", "is required: the name of one of the daemon's models")
    made: Stage = make(**fields)
    return made


def _tiled(table: dict[str, Any]) -> MlaTiled:
    if "tile" not in table or table.keys() - {"tile", "channels", "axes"}:
        rule = "as a table, must have tile and may have channels and axes"
        raise InvalidRequest("layout", f"{rule}; got {shown(table)}")
    return MlaTiled(**table)
