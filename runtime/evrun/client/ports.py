"""Sorts out what a caller gives for an operation's ports."""

from collections.abc import Mapping, Sequence
from typing import Any

from evkernels.errors import shown
from evkernels.spec import TensorSpec
from evrun.client.buffers import DeviceTensor
from evrun.client.tensor import HostData, as_host_data, require_match, require_same_spec, spec_of
from evrun.errors import InvalidRequest

Input = HostData | DeviceTensor
Output = TensorSpec | DeviceTensor  # a spec asks for a host tensor
Outputs = Sequence[Output] | Mapping[str, Output]  # only a graph's go by name


def in_port_order(
    ports: Sequence[str], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    remaining = ports[len(positional) :]
    for name in named:
        if name not in remaining:
            problem = "was also given by position" if name in ports else "is not a port"
            raise InvalidRequest(name, f"{problem}; the inputs are {', '.join(ports)}")
    return [*positional, *(named[port] for port in remaining if port in named)]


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
