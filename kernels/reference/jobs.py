"""Gives a job of the catalogue to its operation's model. The job is read only for its fields."""

import importlib
from collections.abc import Sequence
from typing import Any

from reference.storage import stored_values
from reference.transforms import CARRIERS


def modelled_outputs(folder: str, job: Any, data: Sequence[bytes]) -> list[bytes]:
    """The bytes that the job must give, for inputs that are stored as `data`."""
    inputs = [
        stored_values(stored, spec.shape, CARRIERS.get(spec.dtype, spec.dtype), spec.layout)
        for spec, stored in zip(job.inputs, data, strict=True)
    ]
    model = importlib.import_module(f"reference.{folder}")
    return [result.tobytes() for result in model.results(job.op, inputs, job.output_specs)]
