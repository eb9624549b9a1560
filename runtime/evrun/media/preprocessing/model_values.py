"""Turns the numbers that a model was trained with into Preproc's own."""

from dataclasses import replace
from typing import Any

from evkernels.dtypes import DType
from evkernels.ops.preproc.canvas import admit_coefficients
from evrun.errors import InvalidRequest
from evrun.ops import Preproc, Quantization

Rgb = tuple[float, float, float]

NO_MEAN: Rgb = (0.0, 0.0, 0.0)
NO_STD: Rgb = (1.0, 1.0, 1.0)

_UNITS = "(divide a value in 0..255 units by 255)"


def with_values(
    op: Preproc, dtype: DType, mean: Rgb, std: Rgb, scale: float | None, zero_point: int
) -> Preproc:
    """A refusal names the model's field, and is a rule followed by "; got" and the value."""
    quantization = _quantization(dtype, scale, zero_point)
    op = replace(op, quantization=quantization, **_normalisation(dtype, mean, std))
    try:
        admit_coefficients(op, dtype)
    except InvalidRequest as error:
        match error.field.partition("[")[0]:
            case "offset":
                raise refusal("mean", mean, "is too close to 0 for int8 output; use 0") from None
            case "multiplier":
                raise refusal("std", std, f"is too close to 0 for {dtype} to divide by") from None
            case "quantization.multiplier":
                rule = "int8 output is computed in binary16, so this must be from 1/65504 to 2**24"
                raise refusal("scale", scale, rule) from None
        raise
    return op


def refusal(field: str, value: object, rule: str) -> InvalidRequest:
    return InvalidRequest(field, f"{rule}; got {value}")


def _normalisation(dtype: DType, mean: Rgb, std: Rgb) -> dict[str, Any]:
    if dtype is DType.UINT8:
        for field, value, default in (("mean", mean, NO_MEAN), ("std", std, NO_STD)):
            if value != default:
                raise refusal(field, value, "needs a dtype other than uint8, which is raw pixels")
        return {}
    if not all(0 <= level <= 1 for level in mean):
        raise refusal("mean", mean, f"must be in 0..1 {_UNITS}")
    if not all(0 < spread <= 1 for spread in std):
        raise refusal("std", std, f"must be above 0 and at most 1 {_UNITS}")
    return {
        "offset": tuple(255 * level for level in mean),
        "multiplier": tuple(1 / (255 * spread) for spread in std),
    }


def _quantization(dtype: DType, scale: float | None, zero_point: int) -> Quantization | None:
    if dtype is not DType.INT8:
        for field, value, default in (("scale", scale, None), ("zero_point", zero_point, 0)):
            if value != default:
                raise refusal(field, value, f"needs dtype int8, not {dtype}")
        return None
    if scale is None:
        raise refusal("scale", "none", "is needed for int8, such as scale=1/255, zero_point=-128")
    if not scale > 0:
        raise refusal("scale", scale, "must be above 0")
    if not -128 <= zero_point <= 127:
        raise refusal("zero_point", zero_point, "must be in -128..127")
    return Quantization(multiplier=1 / scale, zero_point=zero_point)
