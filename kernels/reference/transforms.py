"""The transforms' conversions, in integer and binary64 arithmetic.

bfloat16 values travel as uint16 bit patterns, so that nothing here depends on ml_dtypes.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from reference import Array
from reference.storage import stored_bytes

CARRIERS = {
    "uint8": np.uint8,
    "int8": np.int8,
    "bfloat16": np.uint16,
    "float16": np.float16,
    "float32": np.float32,
}
_ROUND = {
    "nearest_even": np.rint,
    "toward_zero": np.trunc,
    "toward_positive": np.ceil,
    "toward_negative": np.floor,
}


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    (output,), parameters = outputs, dataclasses.asdict(op)
    fill = parameters.pop("int8_channel_padding", None) or 0
    values = convert(inputs[0], output.dtype, **parameters)
    stored = stored_bytes(values, output.layout, 0, fill if output.dtype == "int8" else 0)
    return [np.frombuffer(stored, np.uint8)]


def convert(
    values: Array,
    dtype: str,
    multiplier: float | None = None,
    scale: float | None = None,
    zero_point: int = 0,
    rounding: str = "nearest_even",
) -> Array:
    """`values` as `dtype`, by whichever rule leads from the one to the other."""
    if values.dtype == CARRIERS[dtype]:
        return values
    with np.errstate(all="ignore"):
        if values.dtype == np.int8:
            floats = _product(values.astype(np.float32) - np.float32(zero_point), scale)
        else:
            floats = to_float32(values)
        if dtype == "int8":
            whole = np.nan_to_num(_ROUND[rounding](_product(floats, multiplier).astype(np.float64)))
            return np.asarray(np.clip(whole + zero_point, -128, 127), np.int8)
    return np.asarray(floats) if dtype == "float32" else _to_bfloat16(floats)


def to_float32(values: Array) -> Array:
    if values.dtype == np.uint16:
        return np.asarray(values.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return values.astype(np.float32)


def _product(floats: Array, factor: float | None) -> Array:
    """The product of two float32 is exact in binary64, so this rounds once."""
    return (floats.astype(np.float64) * np.float64(np.float32(factor))).astype(np.float32)


def _to_bfloat16(floats: Array) -> Array:
    kept, dropped = np.divmod(np.asarray(floats).view(np.uint32), 0x10000)
    up = (dropped > 0x8000) | ((dropped == 0x8000) & (kept % 2 == 1))
    return np.where(np.isnan(floats), 0x7FC0, kept + up).astype(np.uint16)
