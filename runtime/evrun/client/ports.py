"""Matches what a caller gives, by position or by name, to the ports of an operation or a graph."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from evkernels.contract import Contract, Operation
from evkernels.errors import shown
from evkernels.ops import contract_of
from evkernels.ports import list_ports
from evkernels.spec import TensorSpec
from evrun.client.buffers import DeviceTensor
from evrun.client.tensor import HostData, as_host_data, require_match, require_same_spec, spec_of
from evrun.errors import InvalidRequest

Input = HostData | DeviceTensor
Output = TensorSpec | DeviceTensor  # a spec asks for a host tensor
Outputs = Sequence[Output] | Mapping[str, Output]  # only a graph's go by name


@dataclass(frozen=True, slots=True)
class InputPorts:
    """The names by which an operation or a graph takes its inputs."""

    title: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    chunked: tuple[str, ...] = ()
    is_variadic: bool = False
    noun: str = "a port"  # what a refusal calls one
    refuses_missing: bool = False  # otherwise admission does, since it can advise what to give

    def flatten(
        self, positional: Any, named: Mapping[str, Any]
    ) -> tuple[list[Any], tuple[str, ...]]:
        """One value for each tensor, and a request's `input_ports`."""
        positional, required = as_list(positional, "inputs"), self.required
        if self.is_variadic:
            return self._flatten_variadic(positional, named), ()
        may_miss_one = self.refuses_missing and len(positional) < len(required)
        if not (named or self.chunked or may_miss_one):
            return list(positional), ()
        ports = dict.fromkeys(required + self.optional)
        given = dict(zip(required, positional, strict=False))
        for name, value in named.items():
            if name in given or name not in ports:
                raise self._wrong_name(name, is_repeated=name in given)
            if value is not None or name not in self.optional:
                given[name] = value
        if may_miss_one and len(given) < len(required):
            missing = next(name for name in required if name not in given)
            raise InvalidRequest(missing, f"is an input of the {self.title}, and was not given")
        if len(positional) > len(required):
            raise InvalidRequest(
                "inputs",
                f"this {self.title} takes {len(required)} ({', '.join(required)}) by position, "
                f"got {len(positional)}; chunks go in one list, and optional ports by name",
            )
        values: list[Any] = []
        names: list[str] = []
        for port in filter(given.__contains__, ports):
            is_list = port in self.chunked and isinstance(given[port], list | tuple)
            chunks = given[port] if is_list else [given[port]]
            if not chunks:
                raise InvalidRequest(port, "needs at least one chunk, which may be empty; got none")
            values += chunks
            names += [port] * len(chunks)
        needs_names = (self.optional or self.chunked) and tuple(names) != required
        return values, tuple(names) if needs_names else ()

    def _flatten_variadic(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The one port's tensors come one by one, or as one list, by position or by name."""
        for name in named:
            if positional or name not in self.required:
                raise self._wrong_name(name, is_repeated=name in self.required)
        given = list(named.values() or positional)
        is_list = len(given) == 1 and isinstance(given[0], list | tuple)
        return list(given[0]) if is_list else given

    def _wrong_name(self, name: str, is_repeated: bool) -> InvalidRequest:
        problem = "was also given by position" if is_repeated else f"is not {self.noun}"
        ports = textwrap.shorten(", ".join(self.required + self.optional), 200)
        return InvalidRequest(name, f"{problem}; the inputs are {ports}")


def input_ports_of(op: Operation) -> InputPorts:
    contract = contract_of(op)
    return _input_ports(contract, contract.input_ports(op))


@functools.lru_cache
def _input_ports(contract: Contract[Any], required: tuple[str, ...]) -> InputPorts:
    title, optional = contract.parameters.__name__, contract.optional_ports
    return InputPorts(title, required, optional, contract.chunked_ports, contract.is_variadic)


@dataclass(frozen=True, slots=True, kw_only=True)
class AdmittedRequest:
    """What the SDK keeps of a plan: the message that asks for it, and what its jobs take and give.

    The daemon admits each request again. Doing so here too means that nothing is copied or sent
    for one that would be refused.
    """

    message: Message
    message_field: str  # where a Submit or a Prepare holds it
    ports: InputPorts
    input_ports: tuple[str, ...] = ()  # as in the request
    input_fields: tuple[str, ...]  # what a refusal calls each input
    input_specs: tuple[TensorSpec, ...]
    output_ports: tuple[str, ...]
    output_specs: tuple[TensorSpec, ...]
    takes_outputs_by_name: bool = False
    facts: Any = None
    step_facts: tuple[Any, ...]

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
        """Checks one job's outputs. A host tensor is asked for wherever none is given."""
        if outputs is None:
            return self.output_specs
        if self.takes_outputs_by_name and isinstance(outputs, Mapping):
            for name in outputs.keys() - self.output_ports:
                gives = shown(list(self.output_ports))
                raise InvalidRequest("outputs", f"the graph gives {gives}, not {shown(name)}")
            outputs = list(map(outputs.get, self.output_ports, self.output_specs))
        targets = as_outputs(outputs)
        _require_count(targets, self.output_specs, "outputs")
        for at, (target, spec) in enumerate(zip(targets, self.output_specs, strict=True)):
            given = target._spec if isinstance(target, DeviceTensor) else target
            if given is not spec:
                require_same_spec(given, spec, f"outputs[{at}]")
        return targets


def _require_count(values: Sequence[Any], specs: Sequence[TensorSpec], field: str) -> None:
    if len(values) != len(specs):
        raise InvalidRequest(field, f"the plan takes {len(specs)}, got {len(values)}")


def as_inputs(values: list[Any]) -> list[Input]:
    return [
        value if isinstance(value, DeviceTensor) else as_host_data(value, f"inputs[{index}]")
        for index, value in enumerate(values)
    ]


def as_outputs(values: Any) -> list[Output]:
    for index, value in enumerate(as_list(values, "outputs")):
        if not isinstance(value, Output):
            raise InvalidRequest(
                f"outputs[{index}]",
                f"must be a TensorSpec or a device tensor, got {type(value).__name__}",
            )
    return list(values)


def specs_of(values: Any, field: str) -> tuple[TensorSpec, ...]:
    """Takes specs, and anything that has one."""
    specs = []
    for index, value in enumerate(as_list(values, field)):
        if isinstance(value, DeviceTensor):
            value = value.spec
        elif not isinstance(value, TensorSpec):
            value = spec_of(as_host_data(value, f"{field}[{index}]"), f"{field}[{index}]")
        specs.append(value)
    return tuple(specs)


def as_list(values: Any, field: str) -> Sequence[Any]:
    if type(values) is list:
        return values
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise InvalidRequest(field, f"must be a list with one entry a port, got {shown(values)}")
    return values
