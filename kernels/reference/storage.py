"""The bytes of a tensor of any layout but Planar. A layout is read only for its fields."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from reference import Array
from reference.layouts import mla_cblocked_bytes, mla_tiled_bytes


def stored_bytes(values: Array, layout: Any, holes: int = 0, channel_padding: int = 0) -> bytes:
    """`holes` is the byte between strided elements, and `channel_padding` that in unused lanes."""
    if not values.size:
        return b""
    match type(layout).__name__:
        case "Contiguous":
            return values.tobytes()
        case "Strided":
            strides = layout.byte_strides
            size = values.itemsize + int(np.dot(np.subtract(values.shape, 1), strides))
            storage = np.full(size, holes, np.uint8)
            np.ndarray(values.shape, values.dtype, storage, strides=strides)[...] = values
            return storage.tobytes()
        case "MlaTiled":
            padded = layout.channels == "pad_to_16"
            fields = (layout.tile, str(layout.channels), layout.axes)
            return _filled(mla_tiled_bytes, values, fields, channel_padding if padded else 0)
        case "MlaCBlocked":
            return _filled(mla_cblocked_bytes, values, (layout.tile,), channel_padding)
    raise TypeError(f"no model of {layout}")


def stored_values(data: bytes, shape: tuple[int, ...], carrier: DTypeLike, layout: Any) -> Array:
    """The reverse of `stored_bytes`."""
    if not type(layout).__name__.startswith("Mla") or not all(shape):
        strides = getattr(layout, "byte_strides", None) if all(shape) else None
        return np.ndarray(shape, carrier, data, strides=strides)
    # Storing each byte's own number, a digit at a time, shows where the layout puts it.
    values = np.zeros(shape, carrier)
    flat = values.reshape(-1).view(np.uint8)
    numbers, found = np.arange(1, flat.size + 1), np.zeros(len(data), np.int64)
    for shift in range(0, flat.size.bit_length(), 8):
        digits = (numbers >> shift).astype(np.uint8).view(carrier).reshape(shape)
        found |= np.frombuffer(stored_bytes(digits, layout), np.uint8).astype(np.int64) << shift
    flat[found[found > 0] - 1] = np.frombuffer(data, np.uint8)[found > 0]
    return values


def _filled(
    model: Callable[..., bytes], values: Array, fields: tuple[object, ...], fill: int
) -> bytes:
    storage = np.frombuffer(model(values, *fields), np.uint8)
    if fill:
        ones = np.full(
            values.shape, 0xFFFF if values.itemsize == 2 else 0xFF, f"u{values.itemsize}"
        )
        used = np.frombuffer(model(ones, *fields), np.uint8)
        storage = np.where(used, storage, np.uint8(fill % 256))
    return storage.tobytes()
