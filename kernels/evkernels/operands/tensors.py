"""Describes a tensor of any layout to the firmware. Mirrors firmware/common/tensor/descriptor.h."""

import math
from collections.abc import Sequence
from ctypes import c_uint32
from enum import IntEnum

from evkernels.descriptor import Span, Struct
from evkernels.dtypes import DType
from evkernels.layouts import MlaCBlocked, MlaTiled
from evkernels.spec import TensorSpec, byte_strides
from evkernels.tiles import tiling

OUTER_AXES, ROLES = 5, 4
AXES = OUTER_AXES + ROLES
TYPES = (DType.UINT8, DType.INT8, DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)

# For each of the firmware's axes, the tensor's axis that goes there, or None for an extent of 1.
Placement = Sequence[int | None]


class Storage(IntEnum):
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


def tiled_placement(spec: TensorSpec) -> Placement:
    """Where an MLA layout puts each axis: the outer ones, then D, H, W, C."""
    assert isinstance(spec.layout, MlaTiled | MlaCBlocked)
    order, roles = tiling(spec.shape, spec.layout).axis_order, len(spec.layout.tile)
    return (*_padded(order[:-roles], OUTER_AXES), *_padded(order[-roles:], ROLES))


def placed_shape(shape: Sequence[int], placement: Placement) -> tuple[int, ...]:
    """An empty tensor is all zeros, since its other extents may not fit in 32 bits."""
    if not all(shape):
        return (0,) * AXES
    return tuple(1 if axis is None else shape[axis] for axis in placement)


def describe(spec: TensorSpec, placement: Placement) -> Tensor:
    """An MLA layout must be given its own `tiled_placement`."""
    if not isinstance(spec.layout, MlaTiled | MlaCBlocked):
        strides = byte_strides(spec)
        used = [0 if axis is None or spec.shape[axis] < 2 else strides[axis] for axis in placement]
        return describe_linear(spec.dtype, used)
    tiles = tiling(spec.shape, spec.layout)
    storage = Storage.PADDED if tiles.pads_channels else Storage.COMPACT
    return Tensor(
        type=TYPES.index(spec.dtype),
        storage=Storage.BLOCKED if isinstance(spec.layout, MlaCBlocked) else storage,
        tile=tuple(map(min, tiles.tile, tiles.volume)),
    )


def describe_linear(dtype: DType, strides: Sequence[int]) -> Tensor:
    return Tensor(type=TYPES.index(dtype), storage=Storage.LINEAR, strides=tuple(strides))


def count_patches(shape: Sequence[int], tensor: Tensor) -> int:
    """A walk takes no step that spans two tiles, two depths or two outer indices."""
    patches = math.prod(shape[:-3])
    if patches and tensor.storage != Storage.LINEAR:
        # A tile of 4 GiB has wrapped to 0, and its tensor is about to be refused.
        sides = zip(shape[-3:], tensor.tile[-3:], strict=True)
        patches *= math.prod(-(-extent // tile) for extent, tile in sides if tile)
    return patches


def _padded(axes: Sequence[int], length: int) -> Placement:
    return (*[None] * (length - len(axes)), *axes)
