"""Mirrors firmware/ops/transforms/descriptor.h, and orders the two tensors' axes for it."""

from ctypes import c_float, c_int32, c_uint32

from evkernels.descriptor import Header, Struct
from evkernels.layouts import MlaLayout
from evkernels.operands import tensors
from evkernels.operands.tensors import AXES, Axis
from evkernels.spec import TensorSpec, byte_strides


class TransformDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("input", tensors.Tensor),
        ("output", tensors.Tensor),
        ("shape", c_uint32 * AXES),
        ("factor", c_float),
        ("zero_point", c_int32),
        ("rounding", c_uint32),
        ("fill", c_int32),
        ("reserved", c_uint32),
    )


def describe_tensors(source: TensorSpec, result: TensorSpec) -> TransformDesc:
    """A descriptor with the geometry filled in. At most one side has an MLA layout."""
    for spec in (source, result):
        if isinstance(spec.layout, MlaLayout):
            axis_map = tensors.tiled_axis_map(spec)
            return TransformDesc(
                input=tensors.describe(source, axis_map),
                output=tensors.describe(result, axis_map),
                shape=tensors.mapped_shape(spec.shape, axis_map),
            )
    axes = _linear_axes(source, result)
    filler = Axis(int(all(source.shape)), 0, 0)
    shape, input_strides, output_strides = zip(*[filler] * (AXES - len(axes)), *axes, strict=True)
    return TransformDesc(
        input=tensors.describe_linear(source.dtype, input_strides),
        output=tensors.describe_linear(result.dtype, output_strides),
        shape=shape,
    )


def _linear_axes(source: TensorSpec, result: TensorSpec) -> list[Axis]:
    """The fewest axes that cover both tensors, in the output's order, so that runs are long."""
    if not all(source.shape):
        return []
    given = map(Axis, source.shape, byte_strides(source), byte_strides(result))
    axes = tensors.merge_axes(sorted(given, key=lambda axis: -axis.output_stride))
    # The kernel copies blocks of the last axes, so each side's fastest axis must be among them.
    if axes and (inner := min(axes, key=lambda axis: axis.input_stride)) != axes[-1]:
        axes.remove(inner)
        axes.insert(-1, inner)
    return axes
