"""The support matrix of the nine transforms, and the admission that they share."""

import math
from collections.abc import Mapping
from typing import ClassVar

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Channels, Contiguous, MlaCBlocked, MlaTiled, Strided
from evkernels.operands.checks import positive_float32, require_dtype, require_layout, require_range
from evkernels.operands.tensors import TensorStorage, count_patches
from evkernels.ops.transforms import parameters as ops
from evkernels.ops.transforms.descriptor import TransformDesc, describe_tensors
from evkernels.plan import Target
from evkernels.spec import TensorSpec, require_distinct_elements

_INT8, _BF16, _FP16, _FP32 = DType.INT8, DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32
_COPY = {_INT8: (_INT8,), _BF16: (_BF16,)}
_QUANTIZE = dict.fromkeys((_BF16, _FP16, _FP32), (_INT8,))
_DEQUANTIZE = {_INT8: (_FP32, _BF16)}
_LINEAR = (Contiguous, Strided)

# A subnormal product costs tens of nanoseconds, and so does a stride that misses every cache.
_WORST_NS_PER_ELEMENT, _WORST_NS_PER_BLOCK = 60, 500


class _TransformContract(Contract[Operation]):
    abi_version = 1
    targets = (Target.EV74, Target.A65)
    inputs = ("input",)
    outputs = ("output",)
    dtypes: ClassVar[Mapping[DType, tuple[DType, ...]]]  # input to outputs, default first
    input_layouts: ClassVar[tuple[type, ...]] = _LINEAR
    output_layouts: ClassVar[tuple[type, ...]] = _LINEAR

    def infer_outputs(self, op: Operation, inputs: Specs) -> Specs:
        (source,) = inputs
        self._admit_input(source)
        dtype = self.dtypes[source.dtype][0]
        if Contiguous not in self.output_layouts:
            raise InvalidRequest(
                "outputs",
                f"{self.parameters.__name__} takes its tile from the output's spec, got none; pass "
                f'outputs=[TensorSpec({source.shape}, "{dtype}", MlaTiled(tile=...))]',
            )
        return [TensorSpec(source.shape, dtype)]

    def encode(self, op: Operation, inputs: Specs, outputs: Specs) -> Encoding:
        (source,), (result,) = inputs, outputs
        self._admit_input(source)
        self._admit_output(source, result)
        desc = describe_tensors(source, result)
        _admit_parameters(op, result, desc)
        return Encoding(desc, [desc.input.span], [desc.output.span], _worst_seconds(desc))

    def _admit_input(self, source: TensorSpec) -> None:
        what = f"{self.parameters.__name__}'s input"
        require_dtype(source, "inputs[0]", what, self.dtypes)
        require_layout(source, "inputs[0]", what, self.input_layouts, _advice_on_input)
        require_distinct_elements(source, "inputs[0]")

    def _admit_output(self, source: TensorSpec, result: TensorSpec) -> None:
        what = f"{self.parameters.__name__}'s output"
        require_dtype(result, "outputs[0]", f"{what} for {source.dtype}", self.dtypes[source.dtype])
        require_layout(result, "outputs[0]", what, self.output_layouts, _advice_on_output)
        if result.shape != source.shape:
            raise InvalidRequest(
                "outputs[0].shape",
                f"{what} must have the input's shape {list(source.shape)}, "
                f"got {list(result.shape)}",
            )
        require_distinct_elements(result, "outputs[0]")


def _advice_on_input(source: TensorSpec) -> str:
    if isinstance(source.layout, _LINEAR):
        return "; an array is taken as values, so pass stored tiles as Tensor(spec, data)"
    readers = [
        other.parameters.__name__
        for other in TRANSFORMS
        if isinstance(source.layout, other.input_layouts) and source.dtype in other.dtypes
    ]
    return f"; {' or '.join(readers)} can read it" if readers else ""


def _advice_on_output(result: TensorSpec) -> str:
    tiled = isinstance(result.layout, MlaTiled)
    return "; Tess, CastTess and QuantTess write tiles" if tiled else ""


def _admit_parameters(op: Operation, result: TensorSpec, desc: TransformDesc) -> None:
    match op:
        case ops.Quantizing():
            desc.factor = positive_float32(op.multiplier, "multiplier")
            require_range(op.zero_point, "zero_point", -128, 127)
            desc.zero_point, desc.rounding = op.zero_point, wire_code(op.rounding)
        case ops.Dequantizing():
            desc.factor = positive_float32(op.scale, "scale")
            require_range(op.zero_point, "zero_point", -(2**31), 2**31 - 1)
            desc.zero_point = op.zero_point
        case ops.Tess(int8_channel_padding=int(fill)):
            require_range(fill, "int8_channel_padding", -128, 127)
            desc.fill = fill if result.dtype is _INT8 else 0
        case ops.Tess() if result.dtype is _INT8 and desc.output.storage == TensorStorage.PADDED:
            raise InvalidRequest(
                "int8_channel_padding",
                f"is required for int8 with {Channels.PAD_TO_16} channels, got none; "
                "it is the byte that fills them, such as 0 or the zero point",
            )


def _worst_seconds(desc: TransformDesc) -> float:
    blocks = max(count_patches(desc.shape, tensor) for tensor in (desc.input, desc.output))
    worst_ns = math.prod(desc.shape) * _WORST_NS_PER_ELEMENT + (blocks + 40) * _WORST_NS_PER_BLOCK
    return float(worst_ns) / 1e9


class _Cast(_TransformContract):
    name, opcode, parameters = "cast", 3, ops.Cast
    dtypes: ClassVar = {_FP32: (_BF16,), _BF16: (_FP32,)}


class _Quant(_TransformContract):
    name, opcode, parameters = "quant", 4, ops.Quant
    dtypes = _QUANTIZE


class _Dequant(_TransformContract):
    name, opcode, parameters = "dequant", 5, ops.Dequant
    dtypes = _DEQUANTIZE


class _Tess(_TransformContract):
    name, opcode, parameters = "tess", 6, ops.Tess
    dtypes, output_layouts = _COPY, (MlaTiled,)


class _Detess(_TransformContract):
    name, opcode, parameters = "detess", 7, ops.Detess
    dtypes, input_layouts = _COPY, (MlaTiled,)


class _CastTess(_TransformContract):
    name, opcode, parameters = "cast_tess", 8, ops.CastTess
    dtypes, output_layouts = dict.fromkeys((_BF16, _FP16, _FP32), (_BF16,)), (MlaTiled,)


class _QuantTess(_TransformContract):
    name, opcode, parameters = "quant_tess", 9, ops.QuantTess
    dtypes, output_layouts = _QUANTIZE, (MlaTiled,)


class _DetessCast(_TransformContract):
    name, opcode, parameters = "detess_cast", 10, ops.DetessCast
    dtypes, input_layouts = {_BF16: (_FP32, _BF16)}, (MlaTiled, MlaCBlocked)


class _DetessDequant(_TransformContract):
    name, opcode, parameters = "detess_dequant", 11, ops.DetessDequant
    dtypes, input_layouts = _DEQUANTIZE, (MlaTiled, MlaCBlocked)


TRANSFORMS = tuple(contract() for contract in _TransformContract.__subclasses__())
