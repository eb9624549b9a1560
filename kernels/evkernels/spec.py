"""What a tensor is, and how much storage it needs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest, shown
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaLayout, MlaTiled, Planar, Strided
from evkernels.tiles import MLA_ALIGNMENT, tiling
from evkernels.values import Value

MAX_RANK = 6
_MAX_BYTES = 2**63 - 1
_MLA_DTYPES = (DType.UINT8, DType.INT8, DType.BFLOAT16)


@dataclass(frozen=True, init=False)
class TensorSpec(Value):
    """Describes a tensor without its data.

    Args:
        shape: The logical shape, whatever the layout. It has at most six axes.
        dtype: The type of the elements, as a `DType`, its name or a NumPy dtype.
        layout: How the elements are arranged in memory.

    Raises:
        InvalidRequest: An argument is malformed, or the layout does not fit the shape or dtype.
    """

    shape: tuple[int, ...]
    dtype: DType
    layout: Layout = Contiguous()  # noqa: RUF009 (immutable)

    def __init__(
        self,
        shape: tuple[int, ...] | list[int],
        dtype: DType | str | np.dtype[Any] | type[np.generic],
        layout: Layout = Contiguous(),  # noqa: B008 (immutable)
    ) -> None:
        vars(self).update(shape=shape, dtype=dtype, layout=layout)
        self.__post_init__()
        if len(self.shape) > MAX_RANK or any(extent < 0 for extent in self.shape):
            raise InvalidRequest(
                "shape", f"needs at most {MAX_RANK} axes, none negative; got {shown(self.shape)}"
            )
        _check_layout(self)
        if self.nbytes > _MAX_BYTES:
            raise InvalidRequest("shape", f"{self.shape} needs more than 2**63 - 1 bytes")

    @cached_property
    def nbytes(self) -> int:
        """The size of the storage in bytes, from its first byte to its last, gaps included."""
        itemsize = self.dtype.itemsize
        if isinstance(self.layout, MlaLayout):
            return tiling(self.shape, self.layout).nbytes(itemsize)
        if isinstance(self.layout, Strided) and all(self.shape):
            axes = zip(self.shape, self.layout.byte_strides, strict=True)
            return itemsize + sum((extent - 1) * stride for extent, stride in axes)
        return math.prod(self.shape) * itemsize

    def __str__(self) -> str:
        layout = "" if isinstance(self.layout, Contiguous) else f" {layout_name(self)}"
        return f"{self.dtype} {list(self.shape)}{layout}"


def has_holes(spec: TensorSpec) -> bool:
    """Whether strides skip bytes between its elements. An MLA layout's padding is not a hole."""
    if not isinstance(spec.layout, Strided):
        return False
    return math.prod(spec.shape) * spec.dtype.itemsize < spec.nbytes


def layout_name(spec: TensorSpec) -> str:
    return type(spec.layout).__name__


def alignment(spec: TensorSpec) -> int:
    return MLA_ALIGNMENT if isinstance(spec.layout, MlaLayout) else spec.dtype.itemsize


def byte_strides(spec: TensorSpec) -> tuple[int, ...]:
    """For a Contiguous or Strided spec."""
    if isinstance(spec.layout, Strided):
        return spec.layout.byte_strides
    rank = len(spec.shape)
    return tuple(spec.dtype.itemsize * math.prod(spec.shape[axis + 1 :]) for axis in range(rank))


def require_storage(spec: TensorSpec, nbytes: int, field: str) -> None:
    """Checks a buffer's size. Only strided storage may be longer, as frames end in padding."""
    strided = isinstance(spec.layout, Strided)
    if nbytes < spec.nbytes or (nbytes > spec.nbytes and not strided):
        bound = "at least" if strided else "exactly"
        raise InvalidRequest(field, f"{spec} takes {bound} {spec.nbytes} bytes, got {nbytes}")


def require_distinct_elements(spec: TensorSpec, field: str) -> None:
    """Refuses strides that put two elements on the same bytes."""
    if not isinstance(spec.layout, Strided) or not all(spec.shape):
        return
    covered = spec.dtype.itemsize
    for stride, extent in sorted(zip(spec.layout.byte_strides, spec.shape, strict=True)):
        if extent > 1 and stride < covered:
            raise InvalidRequest(
                f"{field}.layout.byte_strides",
                f"elements must not overlap, but {spec.layout.byte_strides} steps {stride} bytes "
                f"where {covered} are in use",
            )
        covered += (extent - 1) * stride


def _check_layout(spec: TensorSpec) -> None:
    rank, itemsize = len(spec.shape), spec.dtype.itemsize
    match spec.layout:
        case Strided(strides):
            if len(strides) != rank or any(step < 0 or step % itemsize for step in strides):
                raise InvalidRequest(
                    "layout.byte_strides",
                    f"needs {rank} strides, each a non-negative multiple of the {itemsize}-byte "
                    f"element; got {shown(strides)}",
                )
        case Planar() if rank < 3:
            raise InvalidRequest("layout", f"Planar needs [..., H, W, C], got {list(spec.shape)}")
        case MlaTiled() | MlaCBlocked() if spec.dtype not in _MLA_DTYPES:
            raise InvalidRequest(
                "layout", f"{layout_name(spec)} holds uint8, int8 or bfloat16, got {spec.dtype}"
            )
