"""Infer's parameters. They carry the model's ports, so that admission needs no model."""

import hashlib
from dataclasses import dataclass

from evkernels.contract import Operation
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest, shown
from evkernels.plan import ModelKey
from evkernels.values import Value, field_types

FREE = -1


@dataclass(frozen=True, slots=True)
class ModelPort(Value):
    """One input or output of a model.

    Args:
        name: Its name in the model's file.
        dtype: The type of its elements.
        shape: Its extents, with -1 for a free axis. Axis 0 is the batch, if the model has one.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {list(self.shape)}"


@dataclass(frozen=True, kw_only=True)
class ModelSignature(Value):
    """What a request says of its model. An `evrun.ModelInfo` is one."""

    name: str
    revision: str
    inputs: tuple[ModelPort, ...]
    outputs: tuple[ModelPort, ...]
    max_batch: int
    timeout_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Infer(Operation):
    """Runs one of the daemon's models. Its ports are the model's, in the model's order.

    Args:
        model: What [`Client.model`][evrun.Client.model] returns.
    """

    model: ModelSignature

    def __post_init__(self) -> None:
        if not isinstance(model := self.model, ModelSignature):
            raise InvalidRequest(
                "model", f"must be what client.model(NAME) returns, got {shown(model)}"
            )
        if type(model) is not ModelSignature:  # labels and the like need not travel
            fields = {name: getattr(model, name) for name in field_types(ModelSignature)}
            object.__setattr__(self, "model", ModelSignature(**fields))


def has_batch(model: ModelSignature) -> bool:
    """Whether axis 0 of every port is the batch, which the file leaves free or fixes at 1."""
    return {port.shape[:1] for port in (*model.inputs, *model.outputs)} in ({(FREE,)}, {(1,)})


def key_of(model: ModelSignature) -> ModelKey:
    """Two signatures have the same key only if they are equal."""
    ports = [
        [(p.name, str(p.dtype), p.shape) for p in side] for side in (model.inputs, model.outputs)
    ]
    text = repr((ports, model.max_batch, model.timeout_seconds))
    return ModelKey(model.name, model.revision, hashlib.sha256(text.encode()).hexdigest())
