"""What a client is told of a loaded model, whichever device runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evkernels.ops.infer.contract import require_usable
from evkernels.ops.infer.parameters import ModelPort, ModelSignature, has_batch
from evrun.errors import FieldError
from evrun.models.messages import encode_recipe
from evrun.models.reading import Limits, read_recipe
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.convert import encode

_TIMEOUT_SECONDS = 60.0
_MAX_BATCH = 32


def signature_of(
    name: str,
    revision: str,
    inputs: Sequence[ModelPort],
    outputs: Sequence[ModelPort],
    limits: Limits,
) -> ModelSignature:
    signature = ModelSignature(
        name=name,
        revision=revision,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        max_batch=limits.max_batch or _MAX_BATCH,
        timeout_seconds=limits.timeout_seconds or _TIMEOUT_SECONDS,
    )
    require_usable(signature)
    return signature if has_batch(signature) else replace(signature, max_batch=1)


def describe(
    signature: ModelSignature, file: Path, folder: Path, metadata: Mapping[str, str]
) -> pb.ModelInfo:
    info = pb.ModelInfo(name=signature.name, state="ready")
    encode(signature, info.signature)
    try:
        recipe = read_recipe(file, folder, metadata, signature.inputs, signature.outputs)
    except FieldError as error:
        info.recipe_problem = str(error).encode(errors="replace").decode()
    else:
        info.recipe.CopyFrom(encode_recipe(recipe))
    return info


def problem_in(error: FieldError | OSError) -> str:
    """Why the model could not be loaded."""
    if isinstance(error, FieldError):
        return error.reason if error.field == "model" else str(error)
    return f"the daemon cannot read its files: {error.strerror}"
