"""Matches what a caller gives, by position or by name, to the ports of an operation or a graph."""

import functools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from evkernels.contract import Contract, Operation
from evkernels.errors import shown
from evkernels.ops import contract_of
from evkernels.spec import TensorSpec
from evrun.client.buffers import DeviceTensor
from evrun.client.tensor import HostData, as_host_data, spec_of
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

    noun: ClassVar[str] = "a port"  # what a refusal calls one

    def flatten(
        self, positional: Any, named: Mapping[str, Any]
    ) -> tuple[list[Any], tuple[str, ...]]:
        """Returns one value for each tensor, and a request's `input_ports`.

        A missing input is left for admission to refuse, since it can advise what to give.
        """
        positional, required = as_list(positional, "inputs"), self.required
        if self.is_variadic:
            return self._flatten_variadic(positional, named), ()
        if not (named or self.chunked):
            return list(positional), ()
        ports = dict.fromkeys(required + self.optional)
        given = dict(zip(required, positional, strict=False))
        for name, value in named.items():
            if name in given or name not in ports:
                raise self._wrong_name(name, is_repeated=name in given)
            if value is not None or name not in self.optional:
                given[name] = value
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
    if type(values) is list or type(values) is tuple:
        return values
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise InvalidRequest(field, f"must be a list with one entry a port, got {shown(values)}")
    return values
