"""The request for one operation, and `admit`, which turns it into a plan of one step."""

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evkernels.chunks import Chunk, unplaced_entry
from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import MAX_SPAN, Span, seal
from evkernels.errors import InvalidRequest, Unsupported, shown
from evkernels.ops import contract_of
from evkernels.pacing import paced
from evkernels.plan import Plan, PortNeed, Step, Target
from evkernels.ports import Inputs, require_ports
from evkernels.spec import TensorSpec, alignment

_WORKSPACE_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class Request:
    """One operation, and the specs of its tensors."""

    operation: Operation
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...] = ()  # none: the operation infers them
    target: Target | None = None
    input_ports: tuple[str, ...] = ()  # of each input; none: the required ports, one tensor each


def admit(request: Request) -> Plan:
    """Checks a request against its operation's contract, and encodes its descriptor."""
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
        for spec, need in zip(paced(inputs), input_needs, strict=True)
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
        model=encoding.model,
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
    for index, (port, spec) in enumerate(zip(inputs.ports, paced(inputs), strict=True)):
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


def _reserve(descriptor: ctypes.LittleEndianStructure, span: Span, size: int, field: str) -> int:
    """Records a port's size in its span, and returns the offset of the span's address."""
    _require_reach(size, field)
    span.size = size
    return _offset(descriptor, span)


def _require_reach(size: int, field: str) -> None:
    if size > MAX_SPAN:
        raise Unsupported(field, f"spans {size} bytes; a 32-bit device reaches {MAX_SPAN}")


def _offset(descriptor: ctypes.LittleEndianStructure, part: Any) -> int:
    return ctypes.addressof(part) - ctypes.addressof(descriptor)
