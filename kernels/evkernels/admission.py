"""Turns a request into a plan, or refuses it."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

from evkernels.contract import Operation, Specs
from evkernels.descriptor import MAX_SPAN, Span, Struct, seal
from evkernels.errors import InvalidRequest, Unsupported
from evkernels.ops import contract_of
from evkernels.plan import Plan, PortNeed, Target
from evkernels.spec import TensorSpec, alignment

_WORKSPACE_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class Request:
    operation: Operation
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...] = ()  # none: the operation infers them
    target: Target | None = None


def admit(request: Request) -> Plan:
    op, inputs = request.operation, request.inputs
    contract = contract_of(op)
    title = type(op).__name__
    target = request.target or contract.targets[0]
    if target not in contract.targets:
        runs_on = " or ".join(contract.targets)
        raise Unsupported("target", f"{title} runs on {runs_on} only, got {target}")

    input_ports = contract.input_ports(op)
    _require_count("inputs", title, input_ports, inputs, contract.advice_on_inputs(op))
    outputs = request.outputs or tuple(contract.infer_outputs(op, inputs))
    _require_count("outputs", title, contract.output_ports, outputs)

    encoding = contract.encode(op, inputs, outputs)
    descriptor = encoding.descriptor
    input_needs = _needs(descriptor, "inputs", input_ports, inputs, encoding.inputs, 1)
    output_needs = _needs(
        descriptor,
        "outputs",
        contract.output_ports,
        outputs,
        encoding.outputs,
        encoding.output_alignment,
    )
    workspace = None
    if span := encoding.workspace:
        slot = _reserve(descriptor, span, span.size, "workspace")
        workspace = PortNeed("workspace", span.size, _WORKSPACE_ALIGNMENT, slot)
    return Plan(
        operation=contract.name,
        opcode=contract.opcode,
        abi_version=contract.abi_version,
        target=target,
        descriptor=seal(descriptor, contract.opcode, contract.abi_version),
        input_specs=inputs,
        output_specs=outputs,
        inputs=input_needs,
        outputs=output_needs,
        workspace=workspace,
        facts=encoding.facts,
        extensions=encoding.extensions,
        worst_seconds=encoding.worst_seconds,
    )


def _require_count(
    field: str, title: str, ports: Sequence[str], specs: Specs, advice: str = ""
) -> None:
    if len(specs) != len(ports):
        raise InvalidRequest(
            field, f"this {title} takes {len(ports)} ({', '.join(ports)}), got {len(specs)}{advice}"
        )


def _needs(
    descriptor: Struct,
    field: str,
    ports: Sequence[str],
    specs: Specs,
    spans: Sequence[Span],
    least_alignment: int,
) -> tuple[PortNeed, ...]:
    return tuple(
        PortNeed(
            name=port,
            size=spec.nbytes,
            alignment=max(alignment(spec), least_alignment),
            slot=_reserve(descriptor, span, spec.nbytes, f"{field}[{index}]"),
        )
        for index, (port, spec, span) in enumerate(zip(ports, specs, spans, strict=True))
    )


def _reserve(descriptor: Struct, span: Span, size: int, field: str) -> int:
    """Records a port's size in its span, and returns the offset of the span's address."""
    if size > MAX_SPAN:
        raise Unsupported(field, f"spans {size} bytes; a 32-bit device reaches {MAX_SPAN}")
    span.size = size
    return ctypes.addressof(span) - ctypes.addressof(descriptor)
