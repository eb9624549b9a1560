"""The requests for an operation and for a graph, and `admit`, which turns either into a plan."""

import ctypes
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from evkernels.chunks import Chunk, unplaced_entry
from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import MAX_SPAN, Span, Struct, seal
from evkernels.errors import FieldError, InvalidRequest, Unsupported, shown
from evkernels.layouts import Contiguous, Strided
from evkernels.ops import contract_of
from evkernels.plan import GRAPH, Plan, PortNeed, Step, Target
from evkernels.ports import MAX_INPUTS, Inputs, labelled, port_of, require_ports
from evkernels.spec import TensorSpec, alignment
from evkernels.values import Value

_WORKSPACE_ALIGNMENT = 16
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True, slots=True)
class Request:
    """One operation, and the specs of its tensors."""

    operation: Operation
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...] = ()  # none: the operation infers them
    target: Target | None = None
    input_ports: tuple[str, ...] = ()  # of each input; none: the required ports, one tensor each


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


def admit(request: Request | GraphRequest) -> Plan:
    """Checks a request against its operations' contracts, and encodes their descriptors."""
    if isinstance(request, Request):
        return _admit_operation(request)
    admission = GraphAdmission()
    for given in request.inputs:
        admission.add_input(given)
    for step in request.steps:
        admission.add_step(step)
    admission.add_outputs(request.outputs)
    admission.require_outputs()
    return admission.plan()


def _admit_operation(request: Request) -> Plan:
    op = request.operation
    contract = contract_of(op)
    title = type(op).__name__
    target = request.target or contract.targets[0]
    if target not in contract.targets:
        runs_on = " or ".join(contract.targets)
        raise Unsupported("target", f"{title} runs on {runs_on} only, got {target}")

    inputs = _named_inputs(request, contract, title)
    outputs = request.outputs or tuple(contract.infer_outputs(op, inputs))
    output_ports = contract.output_ports(op)
    _require_count("outputs", title, output_ports, outputs)

    encoding = contract.encode(op, inputs, outputs)
    descriptor = encoding.descriptor
    input_needs = _input_needs(encoding, inputs, contract.chunked_ports)
    table = b"".join(
        unplaced_entry(spec)
        for spec, need in zip(inputs, input_needs, strict=True)
        if need.is_chunk
    )
    output_needs = _output_needs(encoding, outputs, output_ports)
    workspace = None
    if span := encoding.workspace:
        slot = _reserve(descriptor, span, span.size, "workspace")
        workspace = PortNeed("workspace", span.size, _WORKSPACE_ALIGNMENT, slot)
    step = Step(
        operation=contract.name,
        opcode=contract.opcode,
        abi_version=contract.abi_version,
        target=target,
        descriptor=seal(descriptor, contract.opcode, contract.abi_version, table),
        inputs=input_needs,
        outputs=output_needs,
        workspace=workspace,
        facts=encoding.facts,
        extensions=encoding.extensions,
        worst_seconds=encoding.worst_seconds,
        advice_on_time=encoding.advice_on_time,
        buffers_slot=_offset(descriptor, encoding.columns.buffers) if encoding.columns else None,
        reads=tuple(range(len(inputs))),
        writes=tuple(range(len(inputs), len(inputs) + len(outputs))),
    )
    return Plan(contract.name, (step,), request.inputs, outputs, input_needs, output_needs)


def _named_inputs(request: Request, contract: Contract[Any], title: str) -> Inputs:
    op, specs, names = request.operation, request.inputs, request.input_ports
    required = contract.input_ports(op)
    if contract.is_variadic:
        ports = required * len(specs)
        if names not in ((), ports):
            raise InvalidRequest(
                "input_ports", f"must be empty, or {required[0]} for each input; got {shown(names)}"
            )
        return Inputs(specs, ports)
    if not names:
        _require_count("inputs", title, required, specs, contract.advice_on_inputs(op))
        return Inputs(specs, required)
    if len(names) != len(specs):
        raise InvalidRequest(
            "input_ports", f"must name each of the {len(specs)} inputs, got {len(names)} names"
        )
    require_ports(names, required, contract.optional_ports, contract.chunked_ports)
    return Inputs(specs, names)


def _require_count(
    field: str, title: str, ports: Sequence[str], specs: Specs, advice: str = ""
) -> None:
    if len(specs) != len(ports):
        raise InvalidRequest(
            field, f"this {title} takes {len(ports)} ({', '.join(ports)}), got {len(specs)}{advice}"
        )


def _input_needs(
    encoding: Encoding, inputs: Inputs, chunked: Sequence[str]
) -> tuple[PortNeed, ...]:
    descriptor, spans, needs = encoding.descriptor, iter(encoding.inputs), []
    entries = itertools.count(ctypes.sizeof(descriptor), ctypes.sizeof(Chunk))
    for index, (port, spec) in enumerate(zip(inputs.ports, inputs, strict=True)):
        if is_chunk := port in chunked:
            _require_reach(spec.nbytes, f"inputs[{index}]")
            slot = next(entries)
        else:
            slot = _reserve(descriptor, next(spans), spec.nbytes, f"inputs[{index}]")
        needs.append(PortNeed(port, spec.nbytes, alignment(spec), slot, is_chunk))
    return tuple(needs)


def _output_needs(encoding: Encoding, specs: Specs, ports: Sequence[str]) -> tuple[PortNeed, ...]:
    return tuple(
        PortNeed(
            name=port,
            size=spec.nbytes,
            alignment=max(alignment(spec), encoding.output_alignment),
            slot=_reserve(encoding.descriptor, span, spec.nbytes, f"outputs[{index}]"),
        )
        for index, (port, spec, span) in enumerate(zip(ports, specs, encoding.outputs, strict=True))
    )


def _reserve(descriptor: Struct, span: Span, size: int, field: str) -> int:
    """Records a port's size in its span, and returns the offset of the span's address."""
    _require_reach(size, field)
    span.size = size
    return _offset(descriptor, span)


def _require_reach(size: int, field: str) -> None:
    if size > MAX_SPAN:
        raise Unsupported(field, f"spans {size} bytes; a 32-bit device reaches {MAX_SPAN}")


def _offset(descriptor: Struct, part: Any) -> int:
    return ctypes.addressof(part) - ctypes.addressof(descriptor)


class GraphAdmission:
    """Admits a graph one part at a time, so that the SDK can refuse each part as it is added.

    A part that is refused leaves no trace.
    """

    def __init__(self) -> None:
        self.specs: dict[str, TensorSpec] = {}  # of every value, by name
        self._steps: list[tuple[GraphStep, Step, tuple[str, ...]]] = []  # and what each writes
        self._reads = 0  # limited, because binding them all occupies the daemon's event loop
        self._inputs: list[str] = []
        self._outputs: dict[str, str] = {}
        self._alignments: dict[str, int] = {}

    def add_input(self, given: GraphInput) -> None:
        _require_new_name(given.name, f"inputs[{len(self._inputs)}].name", given.name in self.specs)
        self._inputs.append(given.name)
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
            inputs = [self._spec(name, f"inputs[{at}]") for at, name in enumerate(given.inputs)]
            if given.when is not None:
                _require_condition(self._spec(given.when, "when"))
            plan = admit(Request(op, tuple(inputs), given.outputs, given.target, given.input_ports))
        except FieldError as error:
            raise self.refusal(error, op, given.input_ports) from None
        self._reads = reads
        writes = tuple(f"{len(self._steps)}.{need.name}" for need in plan.outputs)
        self.specs.update(zip(writes, plan.output_specs, strict=True))
        for name, need in zip((*given.inputs, *writes), (*plan.inputs, *plan.outputs), strict=True):
            self._alignments[name] = max(self._alignments.get(name, 1), need.alignment)
        self._steps.append((given, plan.steps[0], writes))
        return writes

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

    def refusal(self, error: FieldError, op: Operation, input_ports: Sequence[str]) -> FieldError:
        """Labels an error in the step that is being added."""
        contract = contract_of(op)
        port = port_of(error, input_ports or contract.input_ports(op), contract.output_ports(op))
        return labelled(error, f"steps[{len(self._steps)}]", type(op).__name__, port)

    def plan(self) -> Plan:
        """The plan of the parts so far."""
        ports = dict.fromkeys((*self._inputs, *self._outputs.values()))
        intermediates = [name for name in self.specs if name not in ports]
        index = {name: at for at, name in enumerate((*ports, *intermediates))}
        steps = tuple(
            dataclasses.replace(
                step,
                reads=tuple(index[name] for name in given.inputs),
                writes=tuple(index[name] for name in writes),
                when=None if given.when is None else index[given.when],
                label=f"steps[{at}]",
            )
            for at, (given, step, writes) in enumerate(self._steps)
        )
        return Plan(
            operation=GRAPH,
            steps=steps,
            input_specs=tuple(self.specs[name] for name in self._inputs),
            output_specs=tuple(self.specs[value] for value in self._outputs.values()),
            inputs=tuple(self._need(name, name) for name in self._inputs),
            outputs=tuple(self._need(name, value) for name, value in self._outputs.items()),
            intermediates=tuple(self.specs[name] for name in intermediates),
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
