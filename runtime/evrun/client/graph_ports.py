"""Sorts out what a caller gives for a graph's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from evkernels.errors import shown
from evkernels.plan import Plan
from evkernels.ports import port_of
from evrun.client.ports import Input, Output, as_inputs, as_list, as_outputs, require_fit
from evrun.errors import InvalidRequest


def graph_inputs(plan: Plan, positional: Any, named: Mapping[str, Any]) -> list[Input]:
    names = [need.name for need in plan.inputs]
    remaining = names[len(as_list(positional, "inputs")) :]
    for name in named.keys() - remaining:
        problem = "was also given by position" if name in names else "is not an input"
        raise InvalidRequest(name, f"{problem}; the graph takes {shown(names)}")
    for name in remaining:
        if name not in named:
            raise InvalidRequest(name, "is an input of the graph, and was not given")
    try:
        sources = as_inputs([*positional, *(named[name] for name in remaining)])
        require_fit(sources, plan.input_specs, "inputs")
    except InvalidRequest as error:
        tensor, dot, rest = error.field.partition(".")
        raise InvalidRequest((port_of(error, names) or tensor) + dot + rest, error.reason) from None
    return sources


def graph_outputs(plan: Plan, outputs: Any) -> Sequence[Output]:
    if outputs is None:
        return plan.output_specs
    if isinstance(outputs, Mapping):
        specs = dict(zip((need.name for need in plan.outputs), plan.output_specs, strict=True))
        for name in outputs.keys() - specs:
            raise InvalidRequest(
                "outputs", f"the graph gives {shown(list(specs))}, not {shown(name)}"
            )
        outputs = [outputs.get(name, spec) for name, spec in specs.items()]
    targets = as_outputs(outputs)
    require_fit(targets, plan.output_specs, "outputs")
    return targets
