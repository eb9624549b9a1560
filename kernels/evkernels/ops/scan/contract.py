"""Scan: the prefix sums of a column."""

from ctypes import c_uint32
from dataclasses import dataclass

from evkernels.chunks import Columns
from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.operands.checks import require_spec
from evkernels.operands.columns import describe_columns, worst_reading_ns
from evkernels.plan import Target
from evkernels.ports import Inputs
from evkernels.spec import TensorSpec

_DTYPES = (DType.UINT32, DType.INT32)
_PASSES, _WORST_NS_PER_ROW = 2, 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Scan(Operation):
    """Gives the running sums of the column `values` as `output`.

    Args:
        inclusive: Whether a row's sum includes that row, as well as all those before it.
    """

    inclusive: bool = False


class ScanDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("output", Span),
        ("inclusive", c_uint32),
        ("zero", c_uint32),
        ("columns", Columns),
    )


class ScanContract(Contract[Scan]):
    name = "scan"
    opcode = 14
    abi_version = 1
    targets = (Target.EV74,)
    inputs = ("values",)
    outputs = ("output",)
    chunked_ports = ("values",)
    parameters = Scan

    def infer_outputs(self, op: Scan, inputs: Inputs) -> Specs:
        return [TensorSpec((describe_columns(inputs, "Scan", _DTYPES).rows,), inputs[0].dtype)]

    def encode(self, op: Scan, inputs: Inputs, outputs: Specs) -> Encoding:
        columns = describe_columns(inputs, "Scan", _DTYPES)
        sums = TensorSpec((columns.rows,), inputs[0].dtype)
        require_spec(outputs[0], "outputs[0]", "Scan's output", sums)
        desc = ScanDesc(inclusive=op.inclusive, columns=columns)
        worst_ns = _PASSES * worst_reading_ns(inputs) + columns.rows * _WORST_NS_PER_ROW
        return Encoding(
            desc, [], [desc.output], worst_ns / 1e9, extensions=(self.name,), columns=desc.columns
        )
