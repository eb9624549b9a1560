"""Mirrors firmware/ops/transforms/descriptor.h, and arranges two tensors' axes for its walk."""

from ctypes import c_float, c_int32, c_uint32
from typing import NamedTuple

from evkernels.descriptor import Header, Struct
from evkernels.layouts import MlaCBlocked, MlaTiled
from evkernels.operands.tensors import (
    AXES,
    Tensor,
    describe,
    describe_linear,
    placed_shape,
    tiled_placement,
)
from evkernels.spec import TensorSpec, byte_strides


class TransformDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("input", Tensor),
        ("output", Tensor),
        ("shape", c_uint32 * AXES),
        ("factor", c_float),
        ("zero_point", c_int32),
        ("rounding", c_uint32),
        ("fill", c_int32),
        ("reserved", c_uint32),
    )


class _Axis(NamedTuple):
    extent: int
    input_stride: int
    output_stride: int


def describe_walk(source: TensorSpec, result: TensorSpec) -> TransformDesc:
    """A descriptor with the geometry filled in. At most one side has an MLA layout."""
    for spec in (source, result):
        if isinstance(spec.layout, MlaTiled | MlaCBlocked):
            placement = tiled_placement(spec)
            return TransformDesc(
                input=describe(source, placement),
                output=describe(result, placement),
                shape=placed_shape(spec.shape, placement),
            )
    axes = _linear_axes(source, result)
    filler = _Axis(int(all(source.shape)), 0, 0)
    shape, input_strides, output_strides = zip(*[filler] * (AXES - len(axes)), *axes, strict=True)
    return TransformDesc(
        input=describe_linear(source.dtype, input_strides),
        output=describe_linear(result.dtype, output_strides),
        shape=shape,
    )


def _linear_axes(source: TensorSpec, result: TensorSpec) -> list[_Axis]:
    """As few axes as will do, in the output's order, so that runs are long."""
    if not all(source.shape):
        return []
    given = map(_Axis, source.shape, byte_strides(source), byte_strides(result))
    axes: list[_Axis] = []
    for axis in sorted(given, key=lambda axis: -axis.output_stride):
        if axis.extent == 1:
            continue
        after_last = (axis.extent * axis.input_stride, axis.extent * axis.output_stride)
        if axes and axes[-1][1:] == after_last:
            axes[-1] = axis._replace(extent=axes[-1].extent * axis.extent)
        else:
            axes.append(axis)
    # The walk takes blocks of the last axes, so a transposition needs both sides' runs there.
    if axes and (inner := min(axes, key=lambda axis: axis.input_stride)) != axes[-1]:
        axes.remove(inner)
        axes.insert(-1, inner)
    return axes
