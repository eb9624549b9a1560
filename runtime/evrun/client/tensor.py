"""Tensors in the caller's own memory."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evkernels.dtypes import DType
from evkernels.errors import field_path, shown
from evkernels.layouts import Contiguous, Planar
from evkernels.packing import Bytes, is_viewable, pack, unpack
from evkernels.spec import TensorSpec, require_storage
from evrun.client.arrays import advice_on_dtype, plain_array, require_only_values
from evrun.errors import InvalidRequest


class Tensor:
    """A tensor in this process: physical bytes, and the spec that says what they mean.

    `np.asarray(tensor)` and `from_dlpack(tensor)` give its values, whatever the layout.

    Args:
        spec: The shape, dtype and layout.
        data: One contiguous run of `spec.nbytes` bytes, which is wrapped and not copied. For a
            strided layout it may be longer.

    Raises:
        InvalidRequest: `data` has the wrong size or byte order, or is not contiguous.
    """

    __slots__ = ("_spec", "_storage")

    def __init__(self, spec: TensorSpec, data: bytes | bytearray | memoryview | NDArray[Any]):
        require_spec(spec, "spec")
        require_only_values(data, "data")
        if isinstance(data, np.ndarray) and not data.dtype.isnative:
            raise InvalidRequest(
                "data.dtype", f"is {data.dtype}; use {advice_on_dtype(data.dtype)}"
            )
        storage = _flat_bytes(data)
        require_storage(spec, len(storage), "data")
        self._spec = spec
        self._storage = storage[: spec.nbytes]

    @property
    def spec(self) -> TensorSpec:
        """Its shape, dtype and layout."""
        return self._spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values."""
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of its values."""
        return self._spec.dtype.numpy

    def tobytes(self) -> bytes:
        """Returns a copy of the physical bytes, with any padding."""
        return self._storage.tobytes()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and not is_viewable(self._spec):
            raise ValueError(f"the values of {self._spec} cannot be had without a copy")
        return np.array(unpack(self._spec, self._storage), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<Tensor {self._spec}>"


HostData = Tensor | NDArray[Any]


def wrap_storage(spec: TensorSpec, storage: Bytes) -> Tensor:
    """Skips the checks, for storage that the SDK made of exactly the right size."""
    tensor = Tensor.__new__(Tensor)
    tensor._spec, tensor._storage = spec, storage
    return tensor


def require_spec(spec: object, field: str) -> TensorSpec:
    if not isinstance(spec, TensorSpec):
        raise InvalidRequest(field, f"must be a TensorSpec, got {shown(spec)}")
    return spec


def as_host_data(value: Any, field: str) -> HostData:
    """Takes any kind of array as a NumPy one, without copying it."""
    if type(value) is np.ndarray or isinstance(value, Tensor):
        return value
    return plain_array(value, field)


def spec_of(data: HostData, field: str) -> TensorSpec:
    if isinstance(data, Tensor):
        return data._spec
    try:
        return _contiguous(data.shape, data.dtype)
    except InvalidRequest as error:
        raise InvalidRequest(field_path(field, error.field), error.reason) from None


@functools.lru_cache(maxsize=64)
def _contiguous(shape: tuple[int, ...], dtype: np.dtype[Any]) -> TensorSpec:
    try:
        known = DType(dtype)  # type: ignore[arg-type]
    except ValueError:
        raise InvalidRequest(
            "dtype",
            f"no operation takes {dtype}, and dtypes are never converted silently; "
            f"use {advice_on_dtype(dtype)}",
        ) from None
    return TensorSpec(shape, known)


def require_match(data: HostData, spec: TensorSpec, field: str) -> None:
    """An array is values, which fit any layout. A Tensor is storage, which must be as specified."""
    if isinstance(data, Tensor):
        require_same_spec(data.spec, spec, field)
    elif data.shape != spec.shape or data.dtype != spec.dtype.numpy:
        part = "shape" if data.shape != spec.shape else "dtype"
        raise InvalidRequest(
            f"{field}.{part}",
            f"must be {spec.dtype} {list(spec.shape)}, got {data.dtype} {list(data.shape)}",
        )


def require_same_spec(given: TensorSpec, spec: TensorSpec, field: str) -> None:
    if given is not spec and given != spec:
        part = next(
            p for p in ("shape", "dtype", "layout") if getattr(given, p) != getattr(spec, p)
        )
        raise InvalidRequest(
            f"{field}.{part}", f"must be {getattr(spec, part)}, got {getattr(given, part)}"
        )


def in_stored_order(tensor: Tensor) -> NDArray[Any]:
    """Its values, with the channels first if that is how it keeps them."""
    values = np.asarray(tensor)
    return np.moveaxis(values, -1, -3) if isinstance(tensor.spec.layout, Planar) else values


def storage_of(data: HostData, spec: TensorSpec) -> Bytes:
    """Returns the physical bytes, which may be a view of `data`."""
    if isinstance(data, Tensor):
        return data._storage
    if isinstance(spec.layout, Contiguous):
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return pack(spec, data)


def _flat_bytes(data: Any) -> Bytes:
    try:
        if isinstance(data, np.ndarray) and data.flags.c_contiguous:
            return np.asarray(data).reshape(-1).view(np.uint8)
        return np.frombuffer(data, np.uint8)
    except (BufferError, TypeError, ValueError):
        raise InvalidRequest(
            "data", f"must be one contiguous run of bytes, got a {type(data).__name__} that is not"
        ) from None
