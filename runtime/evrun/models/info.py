"""What a daemon says of one of its models."""

from dataclasses import dataclass
from typing import Any

from evkernels.ops.infer.parameters import ModelSignature
from evrun.models.messages import recipe_in
from evrun.models.recipe import Recipe
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.convert import decode


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelInfo(ModelSignature):
    """One of the daemon's models, as [`ops.Infer`][evrun.ops.Infer] takes it. It holds no path.

    Attributes:
        name: What `Client.model` and the stages call it.
        state: `"ready"`, `"refused"`, or in a list `"loading"`. Only a ready model has ports.
        problem: Why it is not ready, and the way out.
        revision: A digest of its graph and weights.
        inputs: A [`ModelPort`][evrun.ops.ModelPort] for each input, in the model's order.
        outputs: The same for each output.
        max_batch: The largest batch of one job. It is 1 for a model that has no batch axis.
        timeout_seconds: The longest that one job may run.
        recipe: How a stage prepares its input and reads its outputs, or None if that is unknown.
        recipe_problem: Why it has no recipe, with the lines to put in `NAME.toml`.
    """

    state: str
    problem: str
    recipe: Recipe | None
    recipe_problem: str

    def __post_init__(self) -> None:
        """Its fields come from a message, so they need no checks."""

    def __repr__(self) -> str:
        ports = " -> ".join(", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<ModelInfo {self.name!r} {self.state}: {self.problem or ports}>"


def model_info_in(message: pb.ModelInfo) -> ModelInfo:
    signature = decode(ModelSignature, message.signature, strict=False)
    return ModelInfo(
        **dict[str, Any](vars(signature), name=message.name),
        state=message.state,
        problem=message.problem,
        recipe=recipe_in(message.recipe) if message.HasField("recipe") else None,
        recipe_problem=message.recipe_problem,
    )
