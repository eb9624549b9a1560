"""One step as a graph of pyneat's: what to ask for, and how its bytes get there and back."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evkernels.descriptor import Span
from evrun.errors import BeyondDevice, DeviceFault

Array = NDArray[Any]


class Call(NamedTuple):
    """Making one touches no tensor, so the daemon does it too, to learn whether it is refused."""

    node: str
    options_class: str
    options: Mapping[str, Any]
    source: Mapping[str, Any]  # the InputOptions
    tensors: Sequence[Mapping[str, Any]]
    gather: Callable[[], Sequence[Array]]
    scatter: Callable[[Sequence[bytes]], None]

    @property
    def request(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-2], self, strict=False))


def refusal(field: str, rule: str, got: object) -> BeyondDevice:
    return BeyondDevice(field, f"on the neat device, {rule}; got {got}")


def tensor(
    dtype: str,
    shape: Sequence[int],
    fields: Mapping[str, Any] | None = None,
    planes: Sequence[Mapping[str, Any]] = (),
    **keywords: str,
) -> dict[str, Any]:
    """An array for `Tensor.from_numpy`, with that call's keywords, and the fields to set after."""
    return {
        "dtype": dtype,
        "shape": shape,
        "keywords": keywords,
        "fields": fields or {},
        "planes": planes,
    }


def source(kind: str, format: str, width: int, height: int, depth: int) -> dict[str, Any]:
    return {
        "payload_type": f"pyneat.PayloadType.{kind}",
        "format": f"pyneat.Format.{format}",
        "memory_policy": "pyneat.InputMemoryPolicy.Ev74",
        **{"width": width, "height": height, "depth": depth},
        **{"max_width": width, "max_height": height, "max_depth": depth},
    }


def view(
    span: Span, dtype: DTypeLike, shape: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """NumPy checks that it lies within the span."""
    memory = (ctypes.c_char * span.size).from_address(span.address)
    return np.ndarray(shape, dtype, memoryview(memory), strides=strides)


def output(data: Sequence[bytes], place: int, dtype: DTypeLike, shape: Sequence[int]) -> Array:
    wanted = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if (got := len(data[place]) if place < len(data) else 0) != wanted:
        raise DeviceFault(f"pyneat's output {place} must have {wanted} bytes, got {got}")
    return np.frombuffer(data[place], dtype).reshape(shape)
