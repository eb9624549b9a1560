"""Cast and Dequant as the vendor's nodes."""

import math
from collections.abc import Sequence
from typing import Any

from evkernels.dtypes import DType
from evkernels.operands.tensors import TYPES, Tensor
from evkernels.ops.transforms.descriptor import TransformDesc
from evrun.neat_process.call import Array, Call, output, refusal, source, tensor, view

_FORMATS = {DType.INT8: "INT8", DType.BFLOAT16: "BF16", DType.FLOAT32: "FP32"}
_ON_A65 = 'or use target="a65"'


def cast(desc: TransformDesc) -> Call:
    direction = "Fp32ToBf16" if TYPES[desc.input.type] is DType.FLOAT32 else "Bf16ToFp32"
    return _call(desc, "cast", "CastOptions", {"direction": f"pyneat.CastDirection.{direction}"})


def dequant(desc: TransformDesc) -> Call:
    if (dtype := TYPES[desc.output.type]) is not DType.FLOAT32:
        raise refusal("outputs[0].dtype", f"Dequant gives float32, {_ON_A65}", dtype)
    if not -128 <= desc.zero_point <= 127:
        raise refusal("zero_point", f"it must be in -128..127, {_ON_A65}", desc.zero_point)
    options = {"q_scale": 1 / desc.factor, "q_zp": desc.zero_point}
    return _call(desc, "dequant", "DequantOptions", options)


def _call(desc: TransformDesc, node: str, options_class: str, options: dict[str, Any]) -> Call:
    """The elements travel in one row, whatever their strides."""
    if not (count := math.prod(desc.shape)):
        raise refusal("inputs[0].shape", f"a tensor must have elements, {_ON_A65}", "none")
    dtype = TYPES[desc.input.type]

    def values(side: Tensor) -> Array:
        return view(side.span, _carrier(TYPES[side.type]), desc.shape[:], side.strides[:])

    def scatter(data: Sequence[bytes]) -> None:
        room = values(desc.output)
        room[...] = output(data, 0, room.dtype, room.shape)

    fields = {"dtype": "pyneat.TensorDType.BFloat16"} if dtype is DType.BFLOAT16 else {}
    return Call(
        node,
        options_class,
        options,
        source("Tensor", _FORMATS[dtype], count, 1, 1),
        [tensor(_carrier(dtype), (1, count, 1), fields, layout="pyneat.TensorLayout.HWC")],
        lambda: [values(desc.input)],
        scatter,
    )


def _carrier(dtype: DType) -> str:
    """The board's NumPy has no bfloat16."""
    return "uint16" if dtype is DType.BFLOAT16 else str(dtype)
