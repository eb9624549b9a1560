"""Admits a graph one part at a time, so that the SDK can refuse each as it is added."""

import math
import re
from collections.abc import Iterable

from evkernels.admission import Request, admit
from evkernels.descriptor import CACHE_LINE
from evkernels.errors import FieldError, InvalidRequest, field_path, shown
from evkernels.graph import (
    GraphInput,
    GraphOutput,
    GraphPlan,
    GraphRequest,
    Intermediate,
    Step,
    StepPlan,
)
from evkernels.layouts import Contiguous, Strided
from evkernels.ops import contract_of
from evkernels.plan import PortNeed
from evkernels.ports import MAX_INPUTS
from evkernels.spec import TensorSpec, alignment
from evkernels.tiles import round_up

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_PORT_FIELD = re.compile(r"(inputs|outputs)\[(\d+)\]")


class GraphAdmission:
    """A part that is refused leaves no trace."""

    def __init__(self) -> None:
        self.specs: dict[str, TensorSpec] = {}  # of every value
        self.steps: list[StepPlan] = []
        self._reads = 0  # each run binds them all, on the event loop
        self._inputs: list[str] = []
        self._outputs: dict[str, str] = {}
        self._alignments: dict[str, int] = {}

    def add_input(self, given: GraphInput) -> None:
        _require_new_name(given.name, f"inputs[{len(self._inputs)}].name", given.name in self.specs)
        self._inputs.append(given.name)
        self.specs[given.name] = given.spec
        self._alignments[given.name] = alignment(given.spec)

    def add_step(self, step: Step) -> StepPlan:
        index = len(self.steps)
        try:
            if (reads := self._reads + len(step.inputs)) > MAX_INPUTS:
                raise InvalidRequest(
                    "inputs", f"a graph's steps may have {MAX_INPUTS} in all, got {reads}"
                )
            inputs = [self._spec(name, f"inputs[{at}]") for at, name in enumerate(step.inputs)]
            if step.when is not None:
                _require_condition(self._spec(step.when, "when"))
            plan = admit(
                Request(step.operation, tuple(inputs), step.outputs, step.target, step.input_ports)
            )
        except FieldError as error:
            raise blame(error, index, step) from None
        self._reads = reads
        writes = tuple(f"{index}.{need.name}" for need in plan.outputs)
        self.specs.update(zip(writes, plan.output_specs, strict=True))
        for name, need in zip((*step.inputs, *writes), (*plan.inputs, *plan.outputs), strict=True):
            self._alignments[name] = max(self._alignments.get(name, 1), need.alignment)
        self.steps.append(StepPlan(plan, step.inputs, writes, step.when))
        return self.steps[-1]

    def add_outputs(self, outputs: Iterable[GraphOutput]) -> None:
        named = dict(self._outputs)
        for given in outputs:
            field = f"outputs[{len(named)}]"
            _require_new_name(given.name, f"{field}.name", given.name in named)
            self._spec(given.value, f"{field}.value")
            if given.value in self._inputs or given.value in named.values():
                raise InvalidRequest(
                    f"{field}.value",
                    f"{given.name} must be a step's output that is not yet an output of the graph, "
                    f"got {shown(given.value)}",
                )
            named[given.name] = given.value
        self._outputs = named

    def plan(self) -> GraphPlan:
        intermediates, size, kept = [], 0, set(self._outputs.values())
        for value in (name for step in self.steps for name in step.writes if name not in kept):
            intermediates.append(Intermediate(value, size, self.specs[value]))
            size += round_up(self.specs[value].nbytes, CACHE_LINE)  # no two values share one
        return GraphPlan(
            steps=tuple(self.steps),
            input_specs=tuple(self.specs[name] for name in self._inputs),
            output_specs=tuple(self.specs[value] for value in self._outputs.values()),
            inputs=tuple(self._need(name, name) for name in self._inputs),
            outputs=tuple(self._need(name, value) for name, value in self._outputs.items()),
            output_values=tuple(self._outputs.values()),
            intermediates=tuple(intermediates),
            scratch_bytes=size,
        )

    def require_outputs(self) -> None:
        if not self._outputs:
            raise InvalidRequest("outputs", "a graph needs at least one, got none")

    def _need(self, port: str, value: str) -> PortNeed:
        return PortNeed(port, self.specs[value].nbytes, self._alignments[value], slot=0)

    def _spec(self, name: str, field: str) -> TensorSpec:
        if name not in self.specs:
            raise InvalidRequest(
                field,
                f'must name an input, or an earlier step\'s output as in "0.counts"; '
                f"got {shown(name)}",
            )
        return self.specs[name]


def admit_graph(request: GraphRequest) -> GraphPlan:
    admission = GraphAdmission()
    for given in request.inputs:
        admission.add_input(given)
    for step in request.steps:
        admission.add_step(step)
    admission.add_outputs(request.outputs)
    admission.require_outputs()
    return admission.plan()


def blame(error: FieldError, index: int, step: Step) -> FieldError:
    """The same refusal, naming the step and, if it is about one, the port."""
    contract, where = contract_of(step.operation), type(step.operation).__name__
    if match := _PORT_FIELD.match(error.field):
        inputs = step.input_ports or contract.input_ports(step.operation)
        ports = inputs if match[1] == "inputs" else contract.output_ports(step.operation)
        if int(match[2]) < len(ports):
            where += f", port {ports[int(match[2])]}"
    return type(error)(field_path(f"steps[{index}]", error.field), f"({where}) {error.reason}")


def _require_new_name(name: str, field: str, is_taken: bool) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequest(
            field,
            f"needs 1 to 64 letters, digits or underscores, no digit first; got {shown(name)}",
        )
    if is_taken:
        raise InvalidRequest(field, f"must differ from the others, got {shown(name)} again")


def _require_condition(spec: TensorSpec) -> None:
    is_linear = isinstance(spec.layout, Contiguous | Strided)
    if math.prod(spec.shape) != 1 or "int" not in spec.dtype or not is_linear:
        raise InvalidRequest("when", f"must be one integer, Contiguous or Strided; got {spec}")
