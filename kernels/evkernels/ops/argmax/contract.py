"""Argmax: the index of the greatest element along one axis."""

import math
from ctypes import c_uint32
from dataclasses import dataclass

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous, MlaCBlocked, MlaLayout, MlaTiled, Strided
from evkernels.operands import tensors
from evkernels.operands.checks import require_dtype, require_layout, require_spec
from evkernels.operands.tensors import AXES, Axis
from evkernels.plan import Target
from evkernels.spec import TensorSpec, byte_strides, require_distinct_elements

_DTYPES = (DType.INT8, DType.UINT8, DType.BFLOAT16, DType.FLOAT32)
_LAYOUTS = (Contiguous, Strided, MlaTiled, MlaCBlocked)
_MAX_EXTENT = 2**31 - 1
_AXIS_H, _AXIS_C = AXES - 3, AXES - 1

# A stride can make every element, and every index, miss the caches.
_WORST_NS_PER_ELEMENT, _WORST_NS_PER_INDEX, _WORST_NS_PER_PATCH = 60, 60, 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Argmax(Operation):
    """Gives the int32 `indices` of the greatest elements of `input` along one axis.

    Args:
        axis: The axis to search. A negative one counts from the last.
        keepdims: Whether `indices` keeps that axis, with extent 1.
    """

    axis: int = -1
    keepdims: bool = False


class ArgmaxDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("input", tensors.Tensor),
        ("indices", Span),
        ("shape", c_uint32 * AXES),
        ("index_strides", c_uint32 * AXES),
        ("axis", c_uint32),
        ("reserved", c_uint32),
    )


class ArgmaxContract(Contract[Argmax]):
    name = "argmax"
    opcode = 12
    abi_version = 1
    targets = (Target.A65,)
    inputs = ("input",)
    outputs = ("indices",)
    parameters = Argmax

    def infer_outputs(self, op: Argmax, inputs: Specs) -> Specs:
        (source,) = inputs
        return [_indices(source, _admit_input(op, source), op.keepdims)]

    def encode(self, op: Argmax, inputs: Specs, outputs: Specs) -> Encoding:
        (source,), (indices,) = inputs, outputs
        axis = _admit_input(op, source)
        require_spec(indices, "outputs[0]", "indices", _indices(source, axis, op.keepdims))
        desc = _describe(source, axis)
        return Encoding(desc, [desc.input.span], [desc.indices], _worst_seconds(desc))


def _admit_input(op: Argmax, source: TensorSpec) -> int:
    """Returns the reduced axis, counted from the first."""
    require_dtype(source, "inputs[0]", "Argmax's input", _DTYPES)
    require_layout(source, "inputs[0]", "Argmax's input", _LAYOUTS)
    require_distinct_elements(source, "inputs[0]")
    shape, rank = list(source.shape), len(source.shape)
    if not rank:
        raise InvalidRequest("inputs[0].shape", "Argmax's input needs at least one axis, got []")
    if not -rank <= op.axis < rank:
        raise InvalidRequest(
            "axis", f"must be in {-rank}..{rank - 1} for the shape {shape}, got {op.axis}"
        )
    if not 1 <= shape[op.axis] <= _MAX_EXTENT:
        raise InvalidRequest(
            "inputs[0].shape",
            f"the reduced axis must have 1..{_MAX_EXTENT} elements, "
            f"but axis {op.axis} of {shape} has {shape[op.axis]}",
        )
    return op.axis % rank


def _indices(source: TensorSpec, axis: int, keepdims: bool) -> TensorSpec:
    kept = (1,) if keepdims else ()
    return TensorSpec((*source.shape[:axis], *kept, *source.shape[axis + 1 :]), DType.INT32)


def _describe(source: TensorSpec, axis: int) -> ArgmaxDesc:
    if not all(source.shape):
        return ArgmaxDesc(input=tensors.describe_linear(source.dtype, ()))
    index_strides = byte_strides(_indices(source, axis, keepdims=True))
    if isinstance(source.layout, MlaLayout):
        axis_map = tensors.tiled_axis_map(source)
        return ArgmaxDesc(
            input=tensors.describe(source, axis_map),
            shape=tensors.mapped_shape(source.shape, axis_map),
            index_strides=tuple(0 if own is None else index_strides[own] for own in axis_map),
            axis=axis_map.index(axis),
        )
    others = list(map(Axis, source.shape, byte_strides(source), index_strides))
    reduced = others.pop(axis)
    axes = sorted(tensors.merge_axes(others), key=lambda other: -other.input_stride)
    # The kernel reads blocks of the last three axes, and is fastest if it reads memory in order.
    # So the reduced axis goes among those three, as near to its place in memory as it can.
    faster = sum(other.input_stride < reduced.input_stride for other in axes)
    inside = min(faster if reduced.extent > 1 else len(axes), _AXIS_C - _AXIS_H)
    axes.insert(len(axes) - inside, reduced)
    shape, strides, index_strides = zip(*[Axis(1, 0, 0)] * (AXES - len(axes)), *axes, strict=True)
    return ArgmaxDesc(
        input=tensors.describe_linear(source.dtype, strides),
        shape=shape,
        index_strides=index_strides,
        axis=_AXIS_C - inside,
    )


def _worst_seconds(desc: ArgmaxDesc) -> float:
    elements, patches = math.prod(desc.shape), tensors.count_patches(desc.shape, desc.input)
    indices = elements // max(desc.shape[desc.axis], 1)
    worst_ns = elements * _WORST_NS_PER_ELEMENT + indices * _WORST_NS_PER_INDEX
    return float(worst_ns + (patches + 40) * _WORST_NS_PER_PATCH) / 1e9
