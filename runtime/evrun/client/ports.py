"""Sorts out what a caller gives for an operation's ports."""

from collections.abc import Mapping, Sequence
from typing import Any

from evkernels.contract import Operation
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


def flatten_ports(
    op: Operation, positional: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], tuple[str, ...]]:
    """One value for each tensor, and a request's `input_ports`. An optional port may be None."""
    contract, positional = contract_of(op), as_list(positional, "inputs")
    if contract.is_variadic:
        return _variadic(contract.input_ports(op)[0], positional, named), ()
    if not (named or contract.chunked_ports):
        return list(positional), ()
    required, optional = contract.input_ports(op), contract.optional_ports
    ports, given = (*required, *optional), dict(zip(required, positional, strict=False))
    for name, value in named.items():
        if name in given or name not in ports:
            problem = "was also given by position" if name in given else "is not a port"
            raise InvalidRequest(name, f"{problem}; the inputs are {', '.join(ports)}")
        if value is not None or name in required:
            given[name] = value
    if len(positional) > len(required):
        raise InvalidRequest(
            "inputs",
            f"this {type(op).__name__} takes {len(required)} ({', '.join(required)}) by position, "
            f"got {len(positional)}; chunks go in one list, and optional ports by name",
        )
    values: list[Any] = []
    names: list[str] = []
    for port in filter(given.__contains__, ports):
        is_list = port in contract.chunked_ports and isinstance(given[port], list | tuple)
        chunks = given[port] if is_list else [given[port]]
        if not chunks:
            raise InvalidRequest(port, "needs at least one chunk, which may be empty; got none")
        values += chunks
        names += [port] * len(chunks)
    is_needed = tuple(names) != required and bool(optional or contract.chunked_ports)
    return values, tuple(names) if is_needed else ()


def _variadic(port: str, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """The port's tensors come one by one, or as one list, by position or by name."""
    for name in named:
        if positional or name != port:
            problem = "was also given by position" if name == port else "is not a port"
            raise InvalidRequest(name, f"{problem}; the inputs are {port}")
    given = list(named.values() or positional)
    is_list = len(given) == 1 and isinstance(given[0], list | tuple)
    return list(given[0]) if is_list else given


def planned_inputs(
    op: Operation, planned: tuple[str, ...], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """Flattens a job's inputs, which must use the ports that its plan does."""
    values, names = flatten_ports(op, positional, named)
    if names != planned:
        required = contract_of(op).input_ports(op)
        wanted, got = list_ports(planned or required), list_ports(names or required[: len(values)])
        raise InvalidRequest("inputs", f"the plan takes {wanted}; got {got or 'none'}")
    return values


def as_inputs(values: Any) -> list[Input]:
    return [
        value if isinstance(value, DeviceTensor) else as_host_data(value, f"inputs[{index}]")
        for index, value in enumerate(as_list(values, "inputs"))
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


def require_fit(values: Sequence[Input | Output], specs: Sequence[TensorSpec], field: str) -> None:
    if len(values) != len(specs):
        raise InvalidRequest(field, f"the plan takes {len(specs)}, got {len(values)}")
    for index, (value, spec) in enumerate(zip(values, specs, strict=True)):
        given = value._spec if isinstance(value, DeviceTensor) else value
        if given is spec:
            continue
        if isinstance(given, TensorSpec):
            require_same_spec(given, spec, f"{field}[{index}]")
        else:
            require_match(given, spec, f"{field}[{index}]")


def as_list(values: Any, field: str) -> Sequence[Any]:
    if type(values) is list:
        return values
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise InvalidRequest(field, f"must be a list with one entry a port, got {shown(values)}")
    return values
