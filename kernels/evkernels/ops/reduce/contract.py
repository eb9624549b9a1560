"""Reduce: the sum, least or greatest of a column."""

from ctypes import c_uint32
from dataclasses import dataclass
from enum import StrEnum

from evkernels.chunks import Columns
from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct, wire_code
from evkernels.operands.checks import require_spec
from evkernels.operands.columns import describe_columns, worst_reading_ns
from evkernels.plan import Target
from evkernels.ports import Inputs
from evkernels.spec import TensorSpec

_WORST_NS_PER_ROW = 10


class ReduceKind(StrEnum):
    """What Reduce computes: `"sum"`, `"min"`, `"max"`, or `"extent"` for both min and max."""

    SUM = "sum"
    MIN = "min"
    MAX = "max"
    EXTENT = "extent"


@dataclass(frozen=True, slots=True, kw_only=True)
class Reduce(Operation):
    """Reduces the column `values`, or its rows where the optional `mask` is not 0, to `output`.

    Args:
        kind: What to compute.
    """

    kind: ReduceKind | str


class ReduceDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("output", Span),
        ("kind", c_uint32),
        ("zero", c_uint32),
        ("columns", Columns),
    )


class ReduceContract(Contract[Reduce]):
    name = "reduce"
    opcode = 15
    abi_version = 1
    targets = (Target.EV74,)
    inputs = ("values",)
    outputs = ("output",)
    optional_ports = ("mask",)
    chunked_ports = ("values", "mask")
    parameters = Reduce

    def infer_outputs(self, op: Reduce, inputs: Specs) -> Specs:
        return [TensorSpec((2 if op.kind is ReduceKind.EXTENT else 1,), inputs[0].dtype)]

    def encode(self, op: Reduce, inputs: Inputs, outputs: Specs) -> Encoding:
        desc = ReduceDesc(kind=wire_code(op.kind), columns=describe_columns(inputs, "Reduce"))
        require_spec(outputs[0], "outputs[0]", f"the {op.kind}", self.infer_outputs(op, inputs)[0])
        worst_ns = worst_reading_ns(inputs) + desc.columns.rows * _WORST_NS_PER_ROW
        return Encoding(
            desc, [], [desc.output], worst_ns / 1e9, extensions=(self.name,), columns=desc.columns
        )
