"""Checks a request before it is sent, and each job's tensors against it.

The daemon admits each request again. Doing so here too means that nothing is copied or sent for
one that would be refused.
"""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from google.protobuf.message import Message

from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.ops import CONTRACTS
from evkernels.plan import Target
from evkernels.ports import labelled, list_ports, port_of
from evkernels.reads import request_reads
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import DeviceTensor
from evrun.client.ports import Input, InputPorts, Output, Outputs, as_list, input_ports_of, specs_of
from evrun.client.tensor import as_host_data, require_match, require_same_spec, spec_of
from evrun.client.transfer.parts import PlanReads
from evrun.errors import InvalidRequest
from evrun.v1 import job_pb2, operations_pb2
from evrun.v1.session_pb2 import Completed, Prepared
from evrun.wire.convert import decode_case, encode

_CACHED_REQUESTS = 64
_FACTS_CLASSES = tuple(contract.facts for contract in CONTRACTS if contract.facts)

_as_target = coercer(Target | None)


class PlanFacts(NamedTuple):
    """The `facts` and the `step_facts` of a plan or a result."""

    whole: Any
    steps: tuple[Any, ...]

    def updated_from(self, reply: Prepared | Completed) -> "PlanFacts":
        """Prefers the facts in a reply, since a daemon of another release may decide otherwise."""
        if reply.HasField("facts"):
            facts = _decode_facts(reply.facts)
            return PlanFacts(facts, (facts,))
        return PlanFacts(self.whole, tuple(map(_decode_facts, reply.step_facts)) or self.steps)


def _decode_facts(facts: operations_pb2.Facts) -> Any:
    return decode_case(_FACTS_CLASSES, facts, "facts", strict=False) if facts.ListFields() else None


@dataclass(frozen=True, slots=True, kw_only=True)
class AdmittedRequest:
    """What the SDK keeps of a plan: the message that asks for it, and what its jobs take and give.

    The message spells out every output's spec, so that no daemon can infer a different one.
    """

    message: Message
    message_field: str  # where a Submit or a Prepare holds it
    ports: InputPorts
    input_ports: tuple[str, ...] = ()  # as in the request
    input_fields: tuple[str, ...]  # what a refusal calls each input
    input_specs: tuple[TensorSpec, ...]
    output_ports: tuple[str, ...]
    output_specs: tuple[TensorSpec, ...]
    facts: PlanFacts
    reads: PlanReads
    workspace_bytes: int = 0  # only the reply to a Prepare gives this and the extensions
    extensions: tuple[str, ...] = ()

    def fit_inputs(self, positional: Any, named: Mapping[str, Any]) -> list[Input]:
        """Checks one job's inputs, and returns them in the plan's order."""
        values, names = self.ports.flatten(positional, named)
        if names != self.input_ports:
            wanted = list_ports(self.input_ports or self.ports.required)
            got = list_ports(names or self.ports.required[: len(values)])
            raise InvalidRequest("inputs", f"the plan takes {wanted}; got {got or 'none'}")
        _require_count(values, self.input_specs, "inputs")
        for at, (spec, field) in enumerate(zip(self.input_specs, self.input_fields, strict=True)):
            if not isinstance(value := values[at], DeviceTensor):
                values[at] = as_host_data(value, field)
                require_match(values[at], spec, field)
            elif value._spec is not spec:
                require_same_spec(value._spec, spec, field)
        return values

    def fit_outputs(self, outputs: Outputs | None) -> Sequence[Output]:
        """Checks one job's outputs. With none, each comes back as a host tensor."""
        if outputs is None:
            return self.output_specs
        targets = _as_outputs(outputs)
        _require_count(targets, self.output_specs, "outputs")
        for at, (target, spec) in enumerate(zip(targets, self.output_specs, strict=True)):
            given = target._spec if isinstance(target, DeviceTensor) else target
            if given is not spec:
                require_same_spec(given, spec, f"outputs[{at}]")
        return targets


def _as_outputs(values: Any) -> list[Output]:
    for index, value in enumerate(as_list(values, "outputs")):
        if not isinstance(value, (DeviceTensor, TensorSpec)):
            raise InvalidRequest(
                f"outputs[{index}]",
                f"must be a TensorSpec or a device tensor, got {type(value).__name__}",
            )
    return list(values)


def _require_count(values: Sequence[Any], specs: Sequence[TensorSpec], field: str) -> None:
    if len(values) != len(specs):
        raise InvalidRequest(field, f"the plan takes {len(specs)}, got {len(values)}")


AdmittedJob = tuple[AdmittedRequest, Sequence[Input], Sequence[Output]]


class _SeenOperation(NamedTuple):
    op: Operation  # kept, so that no other takes its id
    text: str  # for keys, where == would not tell 0.0 from -0.0
    ports: InputPorts


class OperationRequests:
    """Makes requests of operations, whose specs the caller's tensors decide.

    It keeps the recent ones, so that a repeated call is not admitted again.
    """

    def __init__(self) -> None:
        self._seen: dict[int, _SeenOperation] = {}  # by id
        self._recent: dict[Hashable, tuple[Operation, AdmittedRequest]] = {}  # the oldest first

    def for_job(
        self, op: Operation, target: str | None, inputs: Any, ports: Mapping[str, Any], outputs: Any
    ) -> AdmittedJob:
        seen = self._seen.get(id(op)) or self._see(op)
        values, names = seen.ports.flatten(inputs, ports)
        targets = [] if outputs is None else _as_outputs(outputs)
        specs = []
        try:
            for at, value in enumerate(values):
                if isinstance(value, DeviceTensor):
                    specs.append(value._spec)
                else:
                    values[at] = value = as_host_data(value, field := f"inputs[{at}]")
                    specs.append(spec_of(value, field))
        except InvalidRequest as error:
            raise labelled(error, port=port_of(error, names)) from None
        output_specs = specs_of(targets, "outputs") if targets else ()
        admitted = self._admitted(seen, tuple(specs), output_specs, target, names)
        return admitted, values, targets or admitted.output_specs

    def for_plan(
        self, op: Operation, target: str | None, inputs: Any, ports: Mapping[str, Any], outputs: Any
    ) -> AdmittedRequest:
        seen = self._seen.get(id(op)) or self._see(op)
        values, names = seen.ports.flatten(() if inputs is None else inputs, ports)
        specs = specs_of(values, "inputs")
        output_specs = specs_of(() if outputs is None else outputs, "outputs")
        admitted = self._admitted(seen, specs, output_specs, target, names)
        # With the caller's own spec objects, `submit` can match its tensors by identity.
        return replace(
            admitted, input_specs=specs, output_specs=output_specs or admitted.output_specs
        )

    def _see(self, op: Operation) -> _SeenOperation:
        ports = input_ports_of(op)  # which refuses anything but an operation
        if len(self._seen) >= _CACHED_REQUESTS:
            self._seen.clear()
        self._seen[id(op)] = seen = _SeenOperation(op, repr(op), ports)
        return seen

    def _admitted(
        self,
        seen: _SeenOperation,
        inputs: tuple[TensorSpec, ...],
        outputs: tuple[TensorSpec, ...],
        target: Any,
        names: tuple[str, ...],
    ) -> AdmittedRequest:
        if target is not None:
            target = _as_target(target, "target")
        op, key, recent = seen.op, (seen.text, inputs, outputs, target, names), self._recent
        entry = recent.get(key)
        if not entry or (entry[0] is not op and entry[0] != op):
            entry = op, _admit_operation(Request(op, inputs, outputs, target, names))
            if len(recent) >= _CACHED_REQUESTS:
                del recent[next(iter(recent))]
            recent[key] = entry
        return entry[1]


def _admit_operation(request: Request) -> AdmittedRequest:
    plan = admit(request)
    request = replace(request, outputs=plan.output_specs)
    return AdmittedRequest(
        message=encode(request, job_pb2.Request()),
        message_field="request",
        ports=input_ports_of(request.operation),
        input_ports=request.input_ports,
        input_fields=tuple(f"inputs[{at}]" for at in range(len(plan.inputs))),
        input_specs=plan.input_specs,
        output_ports=tuple(need.name for need in plan.outputs),
        output_specs=plan.output_specs,
        facts=PlanFacts(plan.steps[0].facts, (plan.steps[0].facts,)),
        reads=PlanReads(plan.input_specs, functools.partial(request_reads, request)),
    )
