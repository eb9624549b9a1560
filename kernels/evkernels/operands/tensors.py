"""Describes a tensor of any layout to the firmware. Mirrors firmware/common/tensor/descriptor.h."""

import math
from collections.abc import Iterable, Sequence
from ctypes import c_uint32
from enum import IntEnum
from typing import NamedTuple

from evkernels.descriptor import Span, Struct
from evkernels.dtypes import DType
from evkernels.layouts import MlaCBlocked, MlaLayout
from evkernels.spec import TensorSpec, byte_strides
from evkernels.tiles import tiling

# The firmware sees every tensor with nine axes: five outer ones, then D, H, W and C.
OUTER_AXES, ROLES = 5, 4
AXES = OUTER_AXES + ROLES
TYPES = (DType.UINT8, DType.INT8, DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)  # by wire value

# For each of the firmware's axes, the tensor's axis that goes there, or None for an extent of 1.
AxisMap = Sequence[int | None]


class TensorStorage(IntEnum):
    LINEAR = 0
    COMPACT = 1
    PADDED = 2
    BLOCKED = 3


class Tensor(Struct):
    _fields_ = (
        ("span", Span),
        ("type", c_uint32),
        ("storage", c_uint32),
        ("tile", c_uint32 * ROLES),
        ("strides", c_uint32 * AXES),
        ("reserved", c_uint32),
    )


class Axis(NamedTuple):
    """One axis of a loop over an input and an output. Strides are in bytes."""

    extent: int
    input_stride: int
    output_stride: int


def merge_axes(axes: Iterable[Axis]) -> list[Axis]:
    """Drops axes of extent 1, and joins neighbours that are consecutive in both tensors."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        whole_strides = (axis.extent * axis.input_stride, axis.extent * axis.output_stride)
        if merged and merged[-1][1:] == whole_strides:
            merged[-1] = axis._replace(extent=merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return merged


def tiled_axis_map(spec: TensorSpec) -> AxisMap:
    """Where an MLA layout puts each axis: the outer ones, then D, H, W, C."""
    assert isinstance(spec.layout, MlaLayout)
    order, roles = tiling(spec.shape, spec.layout).axis_order, len(spec.layout.tile)
    return (*_padded(order[:-roles], OUTER_AXES), *_padded(order[-roles:], ROLES))


def mapped_shape(shape: Sequence[int], axis_map: AxisMap) -> tuple[int, ...]:
    """An empty tensor's shape is all zeros, since its other extents may not fit in 32 bits."""
    if not all(shape):
        return (0,) * AXES
    return tuple(1 if axis is None else shape[axis] for axis in axis_map)


def describe(spec: TensorSpec, axis_map: AxisMap) -> Tensor:
    """An MLA layout must be given its own `tiled_axis_map`."""
    if not isinstance(spec.layout, MlaLayout):
        strides = byte_strides(spec)
        used = [0 if axis is None or spec.shape[axis] < 2 else strides[axis] for axis in axis_map]
        return describe_linear(spec.dtype, used)
    tiles = tiling(spec.shape, spec.layout)
    storage = TensorStorage.PADDED if tiles.pads_channels else TensorStorage.COMPACT
    return Tensor(
        type=TYPES.index(spec.dtype),
        storage=TensorStorage.BLOCKED if isinstance(spec.layout, MlaCBlocked) else storage,
        tile=tuple(map(min, tiles.tile, tiles.volume)),
    )


def describe_linear(dtype: DType, strides: Sequence[int]) -> Tensor:
    return Tensor(type=TYPES.index(dtype), storage=TensorStorage.LINEAR, strides=tuple(strides))


def count_patches(shape: Sequence[int], tensor: Tensor) -> int:
    """A patch is what the firmware reads in one go: one tile's H, W and C, at a single depth."""
    patches = math.prod(shape[:-3])
    if patches and tensor.storage != TensorStorage.LINEAR:
        # A side of 2**32 overflows its field to 0. Admission then refuses the tensor's size.
        sides = zip(shape[-3:], tensor.tile[-3:], strict=True)
        patches *= math.prod(-(-extent // tile) for extent, tile in sides if tile)
    return patches


def _padded(axes: Sequence[int], length: int) -> AxisMap:
    return (*[None] * (length - len(axes)), *axes)
