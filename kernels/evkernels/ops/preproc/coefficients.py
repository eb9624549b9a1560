"""Admits the numbers that turn a pixel into an output value."""

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.ops.preproc.parameters import Preproc
from evkernels.ops.rules import finite_float32, require_range

_LEAST_HALF = 2.0**-24
_GREATEST_HALF = 65504.0
_LEAST_INT8_OFFSET = -65248.0  # so that 255 - offset is still finite in binary16


def admit_coefficients(op: Preproc, dtype: DType) -> None:
    for name, identity in (("offset", 0), ("multiplier", 1)):
        for index, value in enumerate(getattr(op, name)):
            field = f"{name}[{index}]"
            rounded = finite_float32(value, field)
            if dtype is DType.UINT8 and rounded != identity:
                raise InvalidRequest(
                    field, f"uint8 output is raw pixels, so this must be {identity}; got {value}"
                )
            if dtype is DType.INT8 and rounded:
                _require_half(rounded, value, field, "zero, or of magnitude")
            if dtype is DType.INT8 and name == "offset" and rounded < _LEAST_INT8_OFFSET:
                raise InvalidRequest(
                    field, f"for int8 output, must be at least {_LEAST_INT8_OFFSET:g}; got {value}"
                )
    for index, level in enumerate(op.padding):
        if not 0 <= level <= 255:
            raise InvalidRequest(f"padding[{index}]", f"is a raw pixel in 0..255, got {level}")
    _admit_quantization(op, dtype)


def _admit_quantization(op: Preproc, dtype: DType) -> None:
    quantization = op.quantization
    if quantization is None:
        if dtype is DType.INT8:
            raise InvalidRequest("quantization", "is required for int8 output, got none")
        return
    if dtype is not DType.INT8:
        raise InvalidRequest("quantization", f"is for int8 output only, but the output is {dtype}")
    field, value = "quantization.multiplier", quantization.multiplier
    _require_half(max(finite_float32(value, field), 0), value, field, "positive, in")
    require_range(quantization.zero_point, "quantization.zero_point", -128, 127)


def _require_half(rounded: float, value: float, field: str, rule: str) -> None:
    if not _LEAST_HALF <= abs(rounded) <= _GREATEST_HALF:
        raise InvalidRequest(
            field,
            f"int8 output is computed in binary16, so this must be {rule} 2**-24..65504; "
            f"got {value}",
        )
