"""Turns a model's mean, std, scale and zero point into Preproc's parameters."""

from dataclasses import replace
from typing import Any

from evkernels.dtypes import DType
from evkernels.ops.preproc.canvas import admit_coefficients
from evrun.errors import InvalidRequest
from evrun.ops import Preproc, Quantization

Rgb = tuple[float, float, float]

_UNITS = "(divide a value in 0..255 units by 255)"


def with_normalization(
    op: Preproc, dtype: DType, mean: Rgb, std: Rgb, scale: float | None, zero_point: int
) -> Preproc:
    """Adds the normalisation and the quantisation. An error names the model's own field."""
    quantization = _quantization(dtype, scale, zero_point)
    op = replace(op, quantization=quantization, **_coefficients(dtype, mean, std))
    try:
        admit_coefficients(op, dtype)
    except InvalidRequest as error:
        match error.field.partition("[")[0]:
            case "offset":
                raise invalid("mean", mean, "is too close to 0 for int8 output; use 0") from None
            case "multiplier":
                raise invalid("std", std, f"is too close to 0 for {dtype} to divide by") from None
            case "quantization.multiplier":
                rule = "int8 output is computed in binary16, so this must be from 1/65504 to 2**24"
                raise invalid("scale", scale, rule) from None
        raise
    return _folded(op, dtype)


def invalid(field: str, value: object, rule: str) -> InvalidRequest:
    """The commands split this message at "; got", to show the value as it was typed."""
    return InvalidRequest(field, f"{rule}; got {value}")


def _folded(op: Preproc, dtype: DType) -> Preproc:
    """Merges the two multipliers as SiMa.ai's framework does, which also saves a rounding."""
    if op.quantization is None:
        return op
    red, green, blue = (each * op.quantization.multiplier for each in op.multiplier)
    unscaled = replace(op.quantization, multiplier=1)
    folded = replace(op, multiplier=(red, green, blue), quantization=unscaled)
    try:
        admit_coefficients(folded, dtype)
    except InvalidRequest:  # binary16 holds each factor, but not their product
        return op
    return folded


def _coefficients(dtype: DType, mean: Rgb, std: Rgb) -> dict[str, Any]:
    if dtype is DType.UINT8:
        for name, value, default in (("mean", mean, (0, 0, 0)), ("std", std, (1, 1, 1))):
            if value != default:
                raise invalid(name, value, "needs a dtype other than uint8, which is raw pixels")
        return {}
    if not all(0 <= level <= 1 for level in mean):
        raise invalid("mean", mean, f"must be in 0..1 {_UNITS}")
    if not all(0 < spread <= 1 for spread in std):
        raise invalid("std", std, f"must be above 0 and at most 1 {_UNITS}")
    return {"offset": [255 * m for m in mean], "multiplier": [1 / (255 * s) for s in std]}


def _quantization(dtype: DType, scale: float | None, zero_point: int) -> Quantization | None:
    if dtype is not DType.INT8:
        for name, value, default in (("scale", scale, None), ("zero_point", zero_point, 0)):
            if value != default:
                raise invalid(name, value, f"needs dtype int8, not {dtype}")
        return None
    if scale is None:
        raise invalid("scale", "none", "is needed for int8, such as scale=1/255, zero_point=-128")
    if not scale > 0:
        raise invalid("scale", scale, "must be above 0")
    if not -128 <= zero_point <= 127:
        raise invalid("zero_point", zero_point, "must be in -128..127")
    return Quantization(multiplier=1 / scale, zero_point=zero_point)
