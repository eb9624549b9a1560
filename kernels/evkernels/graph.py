"""The request for a graph of operations, and how it becomes a plan of many steps."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.errors import FieldError, InvalidRequest, shown
from evkernels.layouts import Contiguous, Strided
from evkernels.ops import contract_of
from evkernels.pacing import paced
from evkernels.plan import GRAPH, Plan, PortNeed, Step, Target
from evkernels.ports import MAX_INPUTS, labelled, port_of
from evkernels.spec import TensorSpec, alignment
from evkernels.values import Value

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True, slots=True)
class GraphInput(Value):
    name: str
    spec: TensorSpec


@dataclass(frozen=True, slots=True)
class GraphStep:
    """Like a request, but it names its inputs: "x" for the graph's, or "2.counts" for a step's."""

    operation: Operation
    inputs: tuple[str, ...]
    outputs: tuple[TensorSpec, ...] = ()
    target: Target | None = None
    when: str | None = None
    input_ports: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GraphOutput(Value):
    name: str
    value: str


@dataclass(frozen=True, slots=True)
class GraphRequest:
    inputs: tuple[GraphInput, ...]
    steps: tuple[GraphStep, ...]
    outputs: tuple[GraphOutput, ...]


class AdmittedStep(NamedTuple):
    """A step whose values still go by their names. It keeps none of its operation's parameters."""

    step: Step
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    when: str | None


class GraphAdmission:
    """Admits a graph one part at a time, so that the SDK can refuse each part as it is added.

    A part that is refused leaves no trace.
    """

    def __init__(self) -> None:
        self.specs: dict[str, TensorSpec] = {}  # of every value, by name
        self.steps: list[AdmittedStep] = []
        self._reads = 0  # limited, because binding them all occupies the daemon's event loop
        self._inputs: dict[str, None] = {}
        self._outputs: dict[str, str] = {}
        self._alignments: dict[str, int] = {}

    def add_input(self, given: GraphInput) -> None:
        _require_new_name(given.name, f"inputs[{len(self._inputs)}].name", given.name in self.specs)
        self._inputs[given.name] = None
        self.specs[given.name] = given.spec
        self._alignments[given.name] = alignment(given.spec)

    def add_step(self, given: GraphStep) -> tuple[str, ...]:
        """Returns the names of the values that the step writes."""
        op = given.operation
        try:
            if (reads := self._reads + len(given.inputs)) > MAX_INPUTS:
                raise InvalidRequest(
                    "inputs", f"a graph's steps may have {MAX_INPUTS} in all, got {reads}"
                )
            inputs = [
                self._spec(name, f"inputs[{at}]") for at, name in enumerate(paced(given.inputs))
            ]
            if given.when is not None:
                _require_condition(self._spec(given.when, "when"))
            plan = admit(Request(op, tuple(inputs), given.outputs, given.target, given.input_ports))
        except FieldError as error:
            raise self.refusal(error, op, given.input_ports) from None
        self._reads = reads
        writes = tuple(f"{len(self.steps)}.{need.name}" for need in plan.outputs)
        self.specs.update(zip(writes, plan.output_specs, strict=True))
        needs = paced((*plan.inputs, *plan.outputs))
        for name, need in zip((*given.inputs, *writes), needs, strict=True):
            self._alignments[name] = max(self._alignments.get(name, 1), need.alignment)
        self.steps.append(AdmittedStep(plan.steps[0], given.inputs, writes, given.when))
        return writes

    def add_outputs(self, outputs: Iterable[GraphOutput]) -> None:
        named = dict(self._outputs)
        taken = set(named.values())
        for given in paced(outputs):
            field = f"outputs[{len(named)}]"
            _require_new_name(given.name, f"{field}.name", given.name in named)
            self._spec(given.value, f"{field}.value")
            if given.value in self._inputs or given.value in taken:
                raise InvalidRequest(
                    f"{field}.value",
                    f"{given.name} must be a step's output that is not yet an output of the graph, "
                    f"got {shown(given.value)}",
                )
            named[given.name] = given.value
            taken.add(given.value)
        self._outputs = named

    def refusal(self, error: FieldError, op: Operation, input_ports: Sequence[str]) -> FieldError:
        """Labels an error in the step that is being added."""
        contract = contract_of(op)
        port = port_of(error, input_ports or contract.input_ports(op), contract.output_ports(op))
        return labelled(error, f"steps[{len(self.steps)}]", type(op).__name__, port)

    def plan(self) -> Plan:
        """The plan of the parts so far."""
        ports = dict.fromkeys((*self._inputs, *self._outputs.values()))
        intermediates = [name for name in paced(self.specs) if name not in ports]
        index = {name: at for at, name in enumerate(paced((*ports, *intermediates)))}
        steps = tuple(
            replace(
                step,
                reads=tuple(index[name] for name in paced(reads)),
                writes=tuple(index[name] for name in writes),
                when=None if when is None else index[when],
                label=f"steps[{at}]",
            )
            for at, (step, reads, writes, when) in enumerate(self.steps)
        )
        return Plan(
            operation=GRAPH,
            steps=steps,
            input_specs=tuple(self.specs[name] for name in paced(self._inputs)),
            output_specs=tuple(self.specs[value] for value in paced(self._outputs.values())),
            inputs=tuple(self._need(name, name) for name in paced(self._inputs)),
            outputs=tuple(self._need(name, value) for name, value in paced(self._outputs.items())),
            intermediates=tuple(self.specs[name] for name in paced(intermediates)),
        )

    def require_outputs(self) -> None:
        if not self._outputs:
            raise InvalidRequest("outputs", "a graph needs at least one, got none")

    def _need(self, port: str, value: str) -> PortNeed:
        return PortNeed(port, self.specs[value].nbytes, self._alignments[value])

    def _spec(self, name: str, field: str) -> TensorSpec:
        if name not in self.specs:
            raise InvalidRequest(
                field,
                f'must name an input, or an earlier step\'s output as in "0.counts"; '
                f"got {shown(name)}",
            )
        return self.specs[name]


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
